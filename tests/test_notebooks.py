"""The notebooks run as written, at reduced size, in one process so as to share compiled code."""

import json
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cardiax.errors.FitWarning")  # Reduced runs are too short.
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_no_outputs_and_draws_figures(path, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CARDIAX_QUICK", "1")
    namespace = {}
    figure_count = 0
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"]
            code = compile("".join(cell["source"]), f"{path.name}, cell {cell['id']}", "exec")
            exec(code, namespace)
            figure_count += len(plt.get_fignums())
            plt.close("all")
    assert figure_count
