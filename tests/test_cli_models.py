"""`cardiax fit` with several models."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import fit_models, main
from cardiax.models import BUILT_IN_MODELS

NAMES = ("line", "constant")


@pytest.fixture(scope="module")
def invoke_fit(line, tmp_path_factory):
    """Fits a line, and a copy of it whose prior of `slope` is far too narrow."""
    directory = tmp_path_factory.mktemp("inputs")
    table = pd.DataFrame({"cycle_length": 10, "time": line.data.time, "u": line.data.voltage / 4})
    table.to_csv(directory / "line.csv", index=False)
    (directory / "priors.toml").write_text("sigma = 0.2")
    constant = replace(
        line.model, name="constant", priors={**line.model.priors, "slope": {"normal": [0, 1e-3]}}
    )

    def invoke_command(output_directory, *options):
        arguments = ["fit", directory / "line.csv", "--priors", directory / "priors.toml"]
        arguments += ["--model", "constant", "--model", "line", "--time-unit", "ms"]
        arguments += ["--no-report", "--out", output_directory, *options]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BUILT_IN_MODELS, "line", line.model)
        patch.setitem(BUILT_IN_MODELS, "constant", constant)
        yield invoke_command


@pytest.fixture(scope="module")
def reference(invoke_fit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    return directory, invoke_fit(directory)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_fit_writes_each_model_and_one_comparison(reference):
    directory, result = reference
    assert result.exit_code == 3, result.output  # The constant fails the check of its fit.
    file_names = {f"{name}/{file}" for name in NAMES for file in ("posterior.nc", "summary.csv")}
    assert read_files(directory).keys() == {"comparison.csv", *file_names}
    table = pd.read_csv(directory / "comparison.csv", index_col="model")
    assert list(table["ok"].items()) == [("line", True), ("constant", False)]
    posterior = cx.load(directory / "line" / "posterior.nc")
    assert table.at["line", "log_evidence"] == pytest.approx(posterior.log_evidence)


def test_each_model_takes_the_priors_of_its_own_parameters(problems):
    models = {"ms": "mitchell-schaeffer", "fk": "fenton-karma"}
    data = cx.read(problems / "ms.csv")
    arguments = {"priors": {"tau_in": 0.2, "tau_d": 0.4, "sigma": 0.1}, "differ": (), "block": ()}
    built = fit_models.build_problems(models, data, arguments)
    assert built["ms"].fixed == {"tau_in": 0.2, "sigma": 0.1}
    assert built["fk"].fixed == {"tau_d": 0.4, "sigma": 0.1}
    with pytest.raises(cx.InputError, match="ms: Unknown parameter 'tau'"):
        fit_models.build_problems(models, data, arguments | {"priors": {"tau": 1}})


@pytest.mark.parametrize(
    ("options", "exit_code", "text"),
    [
        ((), 2, "--overwrite"),
        (("--resume",), 2, "no checkpoint"),
        (("--overwrite", "--model", "LINE"), 2, "Give each model once"),
        (("--overwrite", "--noise", "pink"), 2, "constant: Unknown noise"),
        (("--overwrite", "--seed", 1, "--max-seconds", 1e-9), 3, "Kept the earlier results"),
    ],
)
def test_fit_keeps_earlier_results(invoke_fit, reference, tmp_path, options, exit_code, text):
    directory = shutil.copytree(reference[0], tmp_path / "out")
    expected = read_files(directory)
    result = invoke_fit(directory, *options)
    assert result.exit_code == exit_code
    assert text in result.output
    files = read_files(directory)
    assert {name: x for name, x in files.items() if "checkpoint" not in name} == expected


def test_fit_resumes_after_a_finished_model(invoke_fit, reference, tmp_path, monkeypatch):
    run_method = fit_models.run_method

    def stop_second_model(method, problem, **arguments):
        max_simulations = 1 if problem.model.name == "line" else None
        return run_method(method, problem, max_simulations=max_simulations, **arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fit_models, "run_method", stop_second_model)
        assert "'line' was stopped early" in invoke_fit(tmp_path).output
    unfinished_files = read_files(tmp_path)
    assert invoke_fit(tmp_path, "--resume", "--seed", 1).exit_code == 2
    assert read_files(tmp_path) == unfinished_files

    invoke_fit(tmp_path, "--resume")
    assert read_files(tmp_path).keys() == read_files(reference[0]).keys()
    resumed, expected = (pd.read_csv(path / "comparison.csv") for path in (tmp_path, reference[0]))
    np.testing.assert_array_equal(resumed, expected)
