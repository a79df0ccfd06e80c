"""Every `python` block of the manual runs, a page at a time, in an empty folder.

Nothing else runs first, so a page works as it is pasted. Code that cannot run here is fenced as
`py`.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.adapters import conftest  # noqa: F401  (it sets the frameworks' variables)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEEDS_A_FRAMEWORK = re.compile(r"\b(torch|jax|keras|tensorflow|ray|accelerate)\b")


def code_of(page):
    return "\n".join(BLOCK.findall(page.read_text()))


def marks_for(code):
    return [pytest.mark.heavy if NEEDS_A_FRAMEWORK.search(code) else pytest.mark.slow]


def case(page):
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks_for(code_of(page)))


@pytest.mark.parametrize("page", [case(page) for page in PAGES if code_of(page)])
def test_the_snippets_run(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_a_source_of_your_own_takes_under_forty_lines():
    example = BLOCK.findall((ROOT / "docs/own-source.md").read_text())[0]
    assert "check_source(source)" in example
    assert len(example.splitlines()) < 40
