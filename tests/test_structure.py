"""The package's shape: imports point one way, and only adapters know the array libraries."""

import ast
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

import pytest

import xclust

PACKAGE = Path(xclust.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}
PACKAGES = sorted({module.rpartition(".")[0] for module in SOURCES} - {""})
# A part of each of these packages imports only from the parts on earlier lines.
LAYERS = {
    "xclust": [
        {"_files", "_memory", "_text", "_threads", "_types", "_version"},
        {"_backends"},
        {"_inputs", "_migration", "_shards"},
        {"_data"},
        {"_kernels"},
        {"_kmeans", "metrics"},
        {"_analysis"},
        {"torch", "plot"},
        {"__init__"},
        {"_cli"},
        {"__main__"},
    ],
    "xclust._kmeans": [
        {"rows"},
        {"lloyd"},
        {"codebook", "merging"},
        {"storage"},
        {"result"},
        {"seeding"},
        {"constraints"},
        {"options"},
        {"batch"},
        {"tree"},
        {"starts"},
        {"fit"},
        {"estimator"},
    ],
}
MOST_FILES = 13  # in a folder, beside its __init__.py
LIBRARY_CHECK = re.compile(
    r"is_(torch|cupy|numpy|jax|dask)_(array|namespace)|array_api_compat|\.is_(cuda|cpu)\b"
    r"|\bis (not )?np\b(?!\.)"
    r"|isinstance\([^()]*(np\.ndarray|Tensor)|modules(\[|\.get\()\"(torch|cupy|jax)\"|import (cupy|jax)"
)
# Where each compiler or library may be imported, beside its adapter.
USERS = {
    "torch": r"torch|_shards|_cli\.(check|readers)|_kernels\.(runtime\.(launch|trials)|\w+\.cuda)",
    "triton": r"_kernels\.(runtime\.(launch|trials)|\w+\.cuda)",
    "numba": r"_kernels\.(runtime|\w+\.cpu)",
}
# Each private name that we rely on, its one user, and the versions it has been seen to hold for.
PRIVATE = {
    "_nrt": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_compile_for_args": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "FunctionCache": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_load_overload": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_locator_classes": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "JITCodeLibrary": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "get_arg_packer": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_final_module": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_get_module_for_linking": ("_kernels.runtime.jit", "numba", (0, 62), (0, 68)),
    "_is_initialized": ("_kernels.runtime.threads", "numba", (0, 62), (0, 68)),
    "cpu_target": ("_kernels.runtime.lanes", "numba", (0, 62), (0, 68)),
    "magic_tuple": ("_kernels.runtime.lanes", "numba", (0, 62), (0, 68)),
    "ASTSource": ("_kernels.runtime.launch", "triton", (3, 6), (3, 9)),
    "_cuda_getCurrentRawStream": ("_kernels.runtime.launch", "torch", (2, 11), (2, 13)),
    "_torchdynamo_disable": ("_backends.dynamo", "torch", (2, 11), (2, 13)),
    "set_code_exec_strategy": ("_backends.dynamo", "torch", (2, 11), (2, 13)),
    "_routines_linalg": ("_backends.cupy", "cupy-cuda13x", (14, 2), (14, 2)),
}


def imported(module):
    """The modules that `module` imports, at any depth of nesting, or loads by their full name."""
    yield from re.findall(r'import_module[(,] ?"(xclust[\w.]*)"', SOURCES[module])
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)
    if re.search(r"implementation\(\s*__name__", SOURCES[module]):
        yield from (f"{module}.{path}" for path in ("portable", "cpu", "cuda"))


def inner(module):
    return module.partition(".")[2]


def test_imports_form_no_circle():
    graph = {module: set(imported(module)) & set(SOURCES) for module in SOURCES}
    assert set(TopologicalSorter(graph).static_order()) == set(SOURCES)  # it raises on a circle, and lists it


def imports_among_parts(package):
    """For each module or folder of `package`, the others that anything in it imports."""

    def part(module):
        return module.removeprefix(package).strip(".").partition(".")[0] or "__init__"

    inside = {module for module in SOURCES if f"{module}.".startswith(f"{package}.")}
    graph = defaultdict(set)
    for module in inside:
        graph[part(module)] |= {part(other) for other in set(imported(module)) & inside} - {part(module)}
    return graph


@pytest.mark.parametrize("package", PACKAGES)
def test_folders_form_no_circle(package):
    graph = imports_among_parts(package)
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize("package", LAYERS)
def test_each_part_imports_only_from_lower_layers(package):
    height = {part: level for level, parts in enumerate(LAYERS[package]) for part in parts}
    graph = imports_among_parts(package)
    assert [(own, other) for own in graph for other in graph[own] if height[other] >= height[own]] == []


def test_no_folder_is_crowded():
    files = Counter(module.rpartition(".")[0] for module in SOURCES if module not in PACKAGES)
    assert {folder: count for folder, count in files.items() if count > MOST_FILES} == {}


def test_only_adapters_ask_which_library_an_array_is_from():
    assert LIBRARY_CHECK.search(SOURCES["xclust._backends"])
    # A reader finds tensors in a file, and the launcher tells them from numbers.
    exempt = ("_backends", "_inputs", "torch", "_cli.readers.arrays", "_kernels.runtime.launch")
    asking = {
        module: found[0]
        for module, text in SOURCES.items()
        if not inner(module).startswith(exempt)
        and (found := LIBRARY_CHECK.search(text.replace('"array_api_compat"', "")))
    }
    assert asking == {}


@pytest.mark.parametrize("library", USERS)
def test_the_algorithms_import_no_compiler_or_array_library_but_numpy(library):
    users = [
        inner(module)
        for module in SOURCES
        if any(re.match(rf"{library}\b", name) for name in imported(module))
    ]
    assert users
    assert [user for user in users if not re.match(f"_backends|_inputs|{USERS[library]}", user)] == []


@pytest.mark.parametrize("name", PRIVATE)
def test_a_private_name_has_one_user_and_known_versions(name):
    user, distribution, oldest, newest = PRIVATE[name]
    assert [inner(module) for module, text in SOURCES.items() if re.search(rf"\b{name}\b", text)] == [user]
    for installed in metadata.distributions(name=distribution):
        version = tuple(map(int, installed.version.split(".")[:2]))
        assert oldest <= version, f"{name} is not known to hold for {distribution} {installed.version}"
        if version > newest:
            pytest.skip(
                f"{distribution} is newer than listed: if the other tests pass, raise the version here"
            )
