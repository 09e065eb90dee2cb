"""The Python code in the README and the manual runs as written."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"```python\n(?!# needs your own files)(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if CODE_BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::cardiax.errors.FitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_runs_and_passes_its_checks(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    source = "\n".join(CODE_BLOCK.findall(page.read_text("utf-8")))
    exec(compile(source, page.name, "exec"), {})
