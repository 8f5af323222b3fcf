"""What a user's type checker knows of xclust is complete, and agrees with the code."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, Unpack, get_args, get_origin, get_overloads, get_type_hints

import pytest

import xclust
from xclust import _types

PROGRAMS = Path(__file__).with_name("programs")
NEEDS = {
    "xclust": "numpy",
    "xclust.metrics": "numpy",
    "xclust.plot": "matplotlib",
    "xclust.torch": "torchmetrics",
}
TAKES_ANYTHING = {"y"}  # scikit-learn's ignored target
# To be quick, mypy reads no more of other libraries than the programs need, and no body of a function.
MYPY = """
[mypy]
strict = True
ignore_missing_imports = True
follow_imports = skip
[mypy-xclust.*,numpy.*,torch,torch._C.*,torch._tensor,torch.nn,torch.nn.parameter,torch.distributed]
follow_imports = normal
ignore_errors = True
"""


def functions_of(module):
    """Every function and method that a user calls. Classes without "Parameters" are made by xclust alone."""
    pytest.importorskip(NEEDS[module])
    for name in import_module(module).__all__:
        value = getattr(import_module(module), name)
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value):
            own = [kind for kind in value.__mro__ if kind.__module__.startswith("xclust")]
            members = {member for kind in own for member in vars(kind) if not member.startswith("_")}
            members |= {"__init__"} if "Parameters\n" in value.__doc__ else set()
            yield from filter(callable, (getattr(value, member) for member in sorted(members)))


def parameters_of(function):
    """The type of each parameter, with forwarded keywords spelt out."""
    hints, found = get_type_hints(function), {}
    for name in inspect.signature(function).parameters.keys() - {"self", "cls"}:
        hint = hints.get(name, Any)
        found |= get_type_hints(get_args(hint)[0]) if get_origin(hint) is Unpack else {name: hint}
    return found


def alternatives(hint):
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def choices(hint):
    return {name for each in alternatives(hint) if get_origin(each) is Literal for name in get_args(each)}


@pytest.mark.parametrize("module", NEEDS)
def test_no_parameter_takes_anything_unless_it_truly_does(module):
    hints = {
        (function.__qualname__, name): alternatives(hint)
        for function in functions_of(module)
        for name, hint in parameters_of(function).items()
    }
    assert len(hints) > 10
    assert {name for (_, name), kinds in hints.items() if Any in kinds or object in kinds} <= TAKES_ANYTHING


def test_overloads_and_forwarded_keywords_have_the_parameters_that_they_stand_for():
    for function in [*functions_of("xclust"), *functions_of("xclust.metrics")]:
        for overload in get_overloads(function):
            stated, real = parameters_of(getattr(overload, "__func__", overload)), parameters_of(function)
            assert stated.keys() == real.keys(), function
            # The overloads differ in these alone.
            differing = {name for name in real if stated[name] != real[name]}
            assert differing <= {"x", "X", "centers", "labels_true", "labels_pred", "sparse"}, function
    assert parameters_of(xclust.KMeans.set_params) == parameters_of(xclust.KMeans.__init__)
    assert parameters_of(xclust.kmeans).keys() - parameters_of(xclust.sweep_k).keys() == {
        "n_clusters",
        "process_group",
    }


@pytest.mark.parametrize(
    ("alias", "call"),
    [
        ("Metric", lambda name: xclust.kmeans([[0]], 1, metric=name)),
        ("InitName", lambda name: xclust.kmeans([[0]], 1, init=name)),
        ("BatchMetric", lambda name: xclust.kmeans_batch([[[0]]], 1, metric=name)),
        ("BatchInitName", lambda name: xclust.kmeans_batch([[[0]]], 1, init=name)),
        ("ScoreMetric", lambda name: xclust.evaluate([0], [0], metric=name)),
        ("Score", lambda name: xclust.evaluate([0], [0], scores=name)),
        (
            "AverageMethod",
            lambda name: xclust.metrics.adjusted_mutual_info_score([0], [0], average_method=name),
        ),
        ("KernelMode", lambda name: xclust.use_kernels(name).__enter__()),
    ],
)
def test_a_literal_has_the_choices_that_an_error_offers(alias, call):
    with pytest.raises(ValueError, match="'unknown'") as caught:
        call("unknown")
    offered = re.search(r"(?:one of|choose from) (.*?)(?:, not |$)", str(caught.value))[1]
    assert choices(getattr(_types, alias)) == set(offered.replace("'", "").split(", "))


def test_mypy_accepts_the_right_programs_and_flags_each_wrong_line(tmp_path):
    pytest.importorskip("mypy")
    programs = ["right.py", "wrong.py", *["right_with_torch.py"] * bool(find_spec("torch"))]
    (tmp_path / "mypy.ini").write_text(MYPY)
    command = [
        sys.executable,
        "-m",
        "mypy",
        f"--config-file={tmp_path / 'mypy.ini'}",
        f"--cache-dir={tmp_path}",
    ]
    # An editable install is found only from beside it, and mypy refuses to be pointed at an installed one.
    source = Path(xclust.__file__).parents[1]
    place = source if (source / "pyproject.toml").exists() else tmp_path
    done = subprocess.run(
        [*command, *(PROGRAMS / name for name in programs)], cwd=place, capture_output=True, text=True
    )
    lines = enumerate((PROGRAMS / "wrong.py").read_text().splitlines(), 1)
    wrong = {("wrong.py", str(number)) for number, line in lines if line.startswith("xclust.")}
    assert set(re.findall(r"(\w+\.pyi?):(\d+): error", done.stdout)) == wrong, done.stdout + done.stderr
