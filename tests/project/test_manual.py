"""The manual's examples run.

A page's `python` and `sh` blocks run in order in one empty directory, and its Python blocks share their names. Other
fences are only shown: use `console` or `pycon` for what needs a network, a GPU or the reader's own files.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)(`{3,})(\w*)[^\n]*\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


def extract_examples(page):
    """(language, code) of each block to run. Blank lines in front give errors the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    languages = ["python"] if page == README else ["python", "sh"]  # the README's shell commands run these tests
    blocks = (block for block in FENCE.finditer(text) if block[3] in languages)
    return [(block[3], "\n" * text.count("\n", 0, block.start(4)) + dedent(block[4])) for block in blocks]


@pytest.fixture
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.slow
@pytest.mark.usefixtures("empty_directory")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.stem)
def test_examples_run(page):
    names = {"__name__": "__main__"}
    for language, code in extract_examples(page):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            subprocess.run(["bash", "-euxo", "pipefail", "-c", code, page.name], stdin=subprocess.DEVNULL, check=True)


def test_examples_are_found():
    assert extract_examples(README)
    assert {language for language, _ in extract_examples(ROOT / "docs/tutorial.md")} == {"python", "sh"}


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    linked = {ROOT / target for target in re.findall(r"\]\(([\w./-]+)[)#]", README.read_text(encoding="utf-8"))}
    assert set(PAGES) - linked <= {README, ROOT / "docs/index.md"}
    assert [path for path in linked if not path.exists()] == []
