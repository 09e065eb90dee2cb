import html
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import main


@pytest.fixture
def invoke_fit(problems, tmp_path):
    """Runs `cardiax fit` under the paper preset, with the output in `tmp_path / "out"`."""

    def invoke_command(
        *options, file=problems / "ms.csv", model="mitchell-schaeffer", report=False
    ):
        arguments = ["fit", file, "--model", model, "--out", tmp_path / "out", "--preset", "paper"]
        arguments += options
        if not report:
            arguments.append("--no-report")
        return CliRunner().invoke(main, list(map(str, arguments)))

    return invoke_command


@pytest.fixture
def prior_options(problems):
    return "--priors", problems / "ms-informative.toml"


def test_help_does_not_import_numpy():
    code = (
        "import sys\n"
        "from cardiax.cli import main\n"
        "main(['--help'], standalone_mode=False)\n"
        "assert 'numpy' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    for command in ("cohort", "demo", "fit", "inspect"):
        assert f"\n  {command} " in output


@pytest.mark.slow
def test_demo_recovers_true_parameters_in_new_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cardiax-demo").mkdir()
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0, result.output

    output_directory = tmp_path / "cardiax-demo-2"
    assert "passed its checks" in (output_directory / "report.html").read_text("utf-8")
    summary = pd.read_csv(output_directory / "summary.csv", index_col=0)
    for name, true_value in cx.models.mitchell_schaeffer.params.items():
        assert abs(summary.at[name, "mean"] - true_value) < 4 * summary.at[name, "sd"]


@pytest.mark.slow
def test_fit_replaces_result_only_with_overwrite(invoke_fit, prior_options, tmp_path):
    assert invoke_fit(*prior_options, "--draws", 2000).exit_code == 0
    path = tmp_path / "out" / "posterior.nc"
    assert cx.load(path)["tau_in"].shape == (4, 500)
    original_content = path.read_bytes()

    refused = invoke_fit(*prior_options)
    assert refused.exit_code == 2
    assert "--overwrite" in refused.output
    assert path.read_bytes() == original_content

    assert invoke_fit(*prior_options, "--overwrite").exit_code == 0
    assert path.read_bytes() != original_content


@pytest.mark.slow
def test_fit_keeps_report_until_posterior_is_replaced(
    invoke_fit, prior_options, problems, tmp_path, monkeypatch
):
    file = shutil.copy(problems / "ms.csv", tmp_path / "a b.csv")
    options = (*prior_options, "--seed", 3)
    output_directory = tmp_path / "out"
    assert invoke_fit(*options, file=file, report=True).exit_code == 0
    report = html.unescape((output_directory / "report.html").read_text("utf-8"))
    assert f"cardiax fit '{file}' --model mitchell-schaeffer --out" in report
    assert "--preset paper --seed 3" in report

    for name in ("posterior.nc", "summary.csv"):
        (output_directory / name).unlink()
    assert "already holds" in invoke_fit(*options).output

    monkeypatch.setattr(cx.plots, "report", lambda *_, **__: 1 / 0)
    result = invoke_fit(*options, "--overwrite", report=True)
    assert result.exit_code == 0
    assert "ZeroDivisionError" in result.output
    assert cx.load(output_directory / "posterior.nc").ok
    assert not (output_directory / "report.html").exists()


def test_fit_ends_if_preparation_exceeds_max_seconds(tmp_path):
    (tmp_path / "cell.csv").touch()
    script = (
        "import time, cardiax, cardiax.cli, cardiax.inference.budgets as budgets\n"
        "budgets.MIN_FIRST_STEP_TIMEOUT = 0\n"
        "cardiax.read = lambda *_, **__: time.sleep(600)\n"
        "cardiax.cli.main()"
    )
    arguments = ["fit", "cell.csv", "--model", "fenton-karma", "--out", "out", "--max-seconds", "1"]
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "larger --max-seconds" in result.stderr


@pytest.mark.slow
def test_fit_exits_with_3_on_failed_check_and_resumes(invoke_fit, prior_options, tmp_path):
    truncated = invoke_fit(*prior_options, "--max-seconds", 1e-6)
    assert truncated.exit_code == 3
    assert "FAILED" in truncated.output
    assert not cx.load(tmp_path / "out" / "posterior.nc").ok
    assert "--resume" in invoke_fit(*prior_options).output
    assert invoke_fit(*prior_options, "--resume").exit_code == 0


def test_fit_reports_bad_input_in_one_line(invoke_fit, tmp_path):
    noise_path = tmp_path / "raw.txt"
    np.savetxt(noise_path, np.random.default_rng(0).normal(size=900))
    invalid_priors_path = tmp_path / "priors.toml"
    invalid_priors_path.write_text("tau_in = uniform(0, 1)")
    for result, expected_text in (
        (invoke_fit(model="fitzhugh"), "Unknown model"),
        (invoke_fit(file=noise_path), "--dt"),
        (invoke_fit("--dt", 1, file=noise_path), "no complete beat"),
        (invoke_fit("--priors", invalid_priors_path), "not valid TOML"),
        (invoke_fit("--cycle-length", 1, "--cycle-length", 2), "once for each"),
        (invoke_fit("--differ", "tau_in"), "--condition"),
        (invoke_fit("--tolerance", 1), "--method abc"),
        (invoke_fit("--resume"), "no checkpoint"),
    ):
        assert result.exit_code == 2
        assert expected_text in result.output
        assert len(result.output.splitlines()) == 1


def test_cohort_passes_clamp_and_observe_to_each_cell(tmp_path):
    time = np.arange(100)
    table = pd.DataFrame({"time": time, "V": np.where(time < 50, 20, -80), "I": np.sin(time)})
    table.to_csv(tmp_path / "cell.csv", index=False)
    arguments = ["cohort", tmp_path, "--model", "mitchell-schaeffer", "--out", tmp_path / "out"]
    arguments += ["--clamp", "voltage", "--observe", "calcium", "--workers", 0]
    assert "'calcium'" in CliRunner().invoke(main, list(map(str, arguments))).output


def test_fit_passes_observe_to_the_problem(invoke_fit):
    result = invoke_fit("--observe", "calcium")
    assert result.exit_code == 2
    assert "'calcium'" in result.output
