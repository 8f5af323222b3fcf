"""The code in the README, the pages and the docstrings runs, and the API page is current.

The `python` blocks of a page run in order, in one namespace and an empty directory. Each must print what the
`text` block right below it shows, or nothing. XCLUST_REFRESH_DOCS=1 writes those outputs into the pages.
A block that needs a GPU or `torchrun` goes right below the line `<!-- not run: the reason -->`.
"""

import doctest
import importlib
import os
import re
import runpy
import shlex
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

import xclust
from xclust._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.name != "api.md"]
SITE = Path(xclust.__file__).parents[1]
MODULES = [path for path in sorted(SITE.glob("xclust/**/*.py")) if ">>>" in path.read_text(encoding="utf-8")]
BLOCK = re.compile(
    r"^(?P<not_run><!-- not run: [^\n]+ -->\n+)?```python\n(?P<code>.*?)^```\n"
    r"(?P<shown>\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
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
    return [block for block in BLOCK.finditer(page.read_text(encoding="utf-8")) if not block["not_run"]]


def with_output(block, output):
    code = block[0].removesuffix(block["shown"] or "")
    return f"{code}\n```text\n{output}```\n" if output else code


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
def test_page(page, capsys):
    names = {"__name__": "__main__"}
    for block in runnable_blocks(page):
        require_libraries(block["code"])  # so the blocks before it are checked without that library
        line = block.string.count("\n", 0, block.start("code"))
        exec(compile("\n" * line + block["code"], str(page), "exec"), names)
        output = capsys.readouterr().out
        if os.environ.get("XCLUST_REFRESH_DOCS"):
            text = page.read_text(encoding="utf-8")
            page.write_text(text.replace(block[0], with_output(block, output), 1), encoding="utf-8")
        else:
            assert output == (block["output"] or ""), f"{page.name}:{line}; XCLUST_REFRESH_DOCS=1 rewrites it"


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(SITE).as_posix())
def test_docstring_examples(path):
    name = ".".join(path.relative_to(SITE).with_suffix("").parts).removesuffix(".__init__")
    require_libraries("\n".join([name, *re.findall(r">>> .*", path.read_text(encoding="utf-8"))]))
    module, finder = importlib.import_module(name), doctest.DocTestFinder()
    # A public class gives its package as its module, so the finder would pass over it.
    classes = [getattr(module, own) for own in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M)]
    tests = [test for own in (module, *classes) for test in finder.find(own, module=module) if test.examples]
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


def test_the_alpine_line_installs_every_dependency_but_numba():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    page = (ROOT / "docs/platforms.md").read_text(encoding="utf-8")
    named = re.search(r"pip install (.+) && pip install --no-deps", page)[1].split()
    assert set(named) == {re.match(r"[\w-]+", line)[0] for line in required} - {"numba"}


def test_the_api_page_is_current():
    require_libraries("xclust.torch xclust.plot.")
    written = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(str(ROOT / "docs/make_api.py"))["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
