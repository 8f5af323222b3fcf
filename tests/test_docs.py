"""The code in the README, the pages and the docstrings runs, and the API page is current.

The `python` blocks of a page run in order, in one namespace and an empty directory. `pycon` blocks are
doctests. A block that needs a GPU or `torchrun` goes right below the line `<!-- not run: the reason -->`.
"""

import doctest
import importlib
import re
import runpy
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import xclust
from xclust._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.name != "api.md"]
SITE = Path(xclust.__file__).parents[1]
MODULES = [path for path in sorted(SITE.glob("xclust/**/*.py")) if ">>>" in path.read_text(encoding="utf-8")]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n+)?```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Each optional library, and the code that needs it.
NEEDS = {
    "matplotlib": r"\bplot\.|import matplotlib|from matplotlib",
    "torchmetrics": r"xclust\.torch|torchmetrics",
    "torch": r"import torch",
    "faiss": r"import faiss",
    "lightning": r"import lightning",
    "numba": r'use_kernels\("fused"\)',
}


def runnable_blocks(page):
    text = page.read_text(encoding="utf-8")
    blocks = (block for block in BLOCK.finditer(text) if not block[1])
    return [(block[2], block[3], text.count("\n", 0, block.start(3))) for block in blocks]


def require_libraries(code):
    for library, pattern in NEEDS.items():
        if re.search(pattern, code) and not find_spec(library):
            pytest.skip(f"needs {library}")


def run_doctest(test):
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert not outcome.failed, "".join(report)


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("page", list(filter(runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_page(page):
    blocks, names = runnable_blocks(page), {"__name__": "__main__"}
    require_libraries("\n".join(code for _, code, _ in blocks))
    for language, code, line in blocks:
        if language == "python":
            exec(compile("\n" * line + code, str(page), "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
            run_doctest(test)
            names |= test.globs


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(SITE).as_posix())
def test_docstring_examples(path):
    name = ".".join(path.relative_to(SITE).with_suffix("").parts).removesuffix(".__init__")
    require_libraries("\n".join([name, *re.findall(r">>> .*", path.read_text(encoding="utf-8"))]))
    tests = [test for test in doctest.DocTestFinder().find(importlib.import_module(name)) if test.examples]
    assert tests
    for test in tests:
        test.globs = {}  # an example imports what it uses
        run_doctest(test)


def test_the_commands_run_as_typed_after_the_install_line(monkeypatch, capsys):
    text = "".join((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/command.md"))
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    commands = [shlex.split(part, comments=True) for part in re.split(r"\n|&&", script)]
    install = next(words[2] for words in commands if words[:2] == ["pip", "install"])
    for extra, modules in {"plot": ["matplotlib"], "files": ["pyarrow.parquet", "h5py", "openpyxl"]}.items():
        for module in modules:
            if extra not in install and "all" not in install:
                monkeypatch.setitem(sys.modules, module, None)
            else:
                pytest.importorskip(module)
    ours = [words[1:] for words in commands if words[:1] == ["xclust"]]
    assert {"demo", "fit", "predict", "score", "sweep"} <= {words[0] for words in ours}
    for words in ours:
        assert main(words) == 0, (words, capsys.readouterr().err)


def test_the_api_page_is_current():
    require_libraries("xclust.torch xclust.plot.")
    written = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(str(ROOT / "docs/make_api.py"))["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
