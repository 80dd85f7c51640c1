"""Every Python example of the manual runs, and every link within it leads somewhere."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def over(pages, long=lambda page: False):
    cases = [
        pytest.param(
            page, id=page.relative_to(ROOT).as_posix(), marks=[pytest.mark.long] * long(page)
        )
        for page in pages
    ]
    return pytest.mark.parametrize("page", cases)


@over(
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    long=lambda page: page.name not in ("README.md", "files.md"),
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python"), "An indented example would not be run."
    try:
        for example in examples:
            # Leading lines make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
            exec(compile(source, str(page), "exec"), names)
    finally:
        pyplot.close("all")


@over(PAGES)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_is_that_of_the_docstrings():
    pages = runpy.run_path(str(ROOT / "docs/reference/generate.py"))["pages"]()
    assert "### `Model.forecast`" in pages[ROOT / "docs/reference/engagement.md"]
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make reference`."
