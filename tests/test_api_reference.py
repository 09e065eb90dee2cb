"""docs/api.md matches the docstrings."""

import runpy
from pathlib import Path

import cardiax as cx

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def test_api_page_is_current_and_complete():
    page = (DOCS_DIRECTORY / "api.md").read_text("utf-8")
    render_page = runpy.run_path(str(DOCS_DIRECTORY / "api.py"))["render_page"]
    assert page == render_page(), "run python docs/api.py"
    assert [name for name in cx.__all__ if f"# cx.{name}\n" not in page] == []
