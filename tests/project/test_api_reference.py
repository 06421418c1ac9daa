"""docs/api.md is what the docstrings give today."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_is_current():
    wanted = runpy.run_path(str(DOCS / "make_api.py"))["page"]().splitlines()
    found = (DOCS / "api.md").read_text(encoding="utf-8").splitlines()
    is_current = wanted == found
    assert is_current, f"run `python docs/make_api.py`; the page differs in {sorted(set(wanted) ^ set(found))[:3]}"
