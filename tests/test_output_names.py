"""The output files of `cardiax fit` keep any name of a parameter or a condition."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import main

SLOPES = {"10 mg/kg": 0.05, "[K]o 5.4": 0.1}


@pytest.mark.slow
def test_fit_saves_names_with_slashes_and_brackets(tmp_path, monkeypatch):
    model = cx.Model(
        lambda y, p, current: {"x": getattr(p, "g[Na]")},
        initial=lambda p: {"x": getattr(p, "g/C")},
        params={"g/C": 0.0, "g[Na]": 0.1},
        priors={"g/C": {"normal": [0, 1]}, "g[Na]": {"normal": [0, 1]}},
        step=1.0,
    )
    monkeypatch.setattr("cardiax.cli.fit_models.resolve_model", lambda _: model)
    monkeypatch.setattr(cx, "contrast", lambda _: pd.DataFrame())  # A line has no APD.
    arguments = ["fit", "--model", "logistic", "--differ", "g[Na]"]
    arguments += ["--no-report", "--out", tmp_path]
    time = np.arange(12) / 2
    rng = np.random.default_rng(0)
    for index, (condition, slope) in enumerate(SLOPES.items()):
        voltage = slope * time + rng.normal(0, 0.01, len(time))
        path = tmp_path / f"{index}.csv"
        pd.DataFrame({"cycle_length": 100, "time": time, "u": voltage}).to_csv(path, index=False)
        arguments += [path, "--condition", condition]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output

    summary = pd.read_csv(tmp_path / "summary.csv", index_col=0)
    posterior = cx.load(tmp_path / "posterior.nc", model)
    assert posterior.conditions == tuple(SLOPES)
    assert summary.at["g/C", "mean"] == pytest.approx(0, abs=0.02)
    for condition, slope in SLOPES.items():
        assert summary.at[f"g[Na][{condition}]", "mean"] == pytest.approx(slope, abs=0.005)
        params = posterior.condition(condition).params()
        assert params["g[Na]"].mean() == pytest.approx(slope, abs=0.005)
