"""`cardiax fit` keeps an earlier result and its checkpoint until a new result is on disk."""

import errno
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import main
from cardiax.inference.driver import Run

FILE_SIZE_LIMIT = 50_000
"""In bytes: above the first checkpoint, and below `posterior.nc`."""
LIMIT_FILE_SIZE = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, ({FILE_SIZE_LIMIT}, {FILE_SIZE_LIMIT}))
"""
requires_rlimit = pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")


@pytest.fixture(scope="module")
def fit_arguments(tmp_path_factory):
    """The arguments, but for `--out`, that fit the rate of a logistic curve."""
    directory = tmp_path_factory.mktemp("inputs")
    time = np.arange(1, 9) / 4
    growth = 1000 / (1 + 9 * np.exp(-time)) + np.random.default_rng(0).normal(0, 10, len(time))
    table = pd.DataFrame({"cycle_length": 100, "time": time, "u": growth})
    table.to_csv(directory / "growth.csv", index=False)
    priors_path = directory / "priors.toml"
    priors_path.write_text("K = 1000\nX0 = 100\nsigma = 10")
    options = ["--time-unit", "ms", "--model", "logistic", "--priors", priors_path]
    return ["fit", directory / "growth.csv", *options]


@pytest.fixture(scope="module")
def invoke_fit(fit_arguments):
    def invoke_command(output_directory, *options):
        arguments = [*fit_arguments, "--no-report", "--out", output_directory, *options]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return invoke_command


@pytest.fixture(scope="module")
def reference_directory(invoke_fit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    result = invoke_fit(directory)
    assert result.exit_code == 0, result.output
    assert read_files(directory).keys() == {"posterior.nc", "summary.csv"}
    (directory / "report.html").write_text("the report")
    return directory


@pytest.fixture
def finished_directory(reference_directory, tmp_path):
    return shutil.copytree(reference_directory, tmp_path / "out")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def load_draws(directory):
    return cx.load(directory / "posterior.nc")["r"]


def call_after_search(monkeypatch, function):
    """Call `function` in place of the next step that follows a fit's first stage."""
    take_step = Run._take_step

    def take_step_or_call(run):
        if run.progress.stage_index == 0:
            take_step(run)
        else:
            monkeypatch.setattr(Run, "_take_step", take_step)
            function()

    monkeypatch.setattr(Run, "_take_step", take_step_or_call)


def raise_interrupt():
    raise KeyboardInterrupt


@requires_rlimit
@pytest.mark.slow
def test_full_disk_keeps_earlier_result_and_checkpoint(
    fit_arguments, invoke_fit, finished_directory, tmp_path
):
    code = LIMIT_FILE_SIZE + (
        "from cardiax.cli import main\n"
        "from cardiax.inference import checkpoint, progress\n"
        "checkpoint.SAVE_INTERVAL_SECONDS = progress.LINE_INTERVAL_SECONDS = 1e9\n"
        "main()"
    )
    expected_files = read_files(finished_directory)
    options = ["--out", finished_directory, "--overwrite", "--seed", "1"]
    process = subprocess.run(
        [sys.executable, "-c", code, *fit_arguments, *options], capture_output=True, text=True
    )
    assert process.returncode == 2
    (line,) = (process.stdout + process.stderr).splitlines()
    assert f"[Errno {errno.EFBIG}]" in line
    assert str(finished_directory / "posterior.nc") in line
    files = read_files(finished_directory)
    assert files.pop("checkpoint.npz")
    assert files == expected_files

    assert invoke_fit(finished_directory, "--resume", "--seed", 1).exit_code == 0
    assert read_files(finished_directory).keys() == {"posterior.nc", "summary.csv"}
    invoke_fit(tmp_path / "uninterrupted", "--seed", 1)
    expected_draws = load_draws(tmp_path / "uninterrupted")
    np.testing.assert_array_equal(load_draws(finished_directory), expected_draws)


@requires_rlimit
@pytest.mark.parametrize("large_name", ["first", "second"])
def test_write_files_replaces_none_if_one_does_not_fit(tmp_path, large_name):
    expected = {"first": b"old", "second": b"old"}
    for name, content in expected.items():
        (tmp_path / name).write_bytes(content)
    code = LIMIT_FILE_SIZE + (
        "from pathlib import Path\n"
        "from cardiax._io import write_files\n"
        f"contents = {{'first': b'new', 'second': b'new', {large_name!r}: bytes(10**6)}}\n"
        "write_files(Path(sys.argv[1]), contents)"
    )
    process = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert process.stderr.rstrip().endswith(repr(str(tmp_path / large_name)))
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("options", [("--model", "logistc"), ("--draws", 1), ("--noise", "pink")])
def test_overwrite_with_invalid_option_changes_nothing(invoke_fit, tmp_path, options):
    assert invoke_fit(tmp_path, "--max-seconds", 1e-9).exit_code == 3
    expected = read_files(tmp_path)
    assert "checkpoint.npz" in expected
    assert invoke_fit(tmp_path, "--overwrite", *options).exit_code == 2
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("options", [(), ("--max-seconds", 1e-9)], ids=["interrupt", "budget"])
def test_unfinished_overwrite_keeps_earlier_result(
    invoke_fit, finished_directory, monkeypatch, options
):
    expected = read_files(finished_directory)
    with monkeypatch.context() as patch:
        call_after_search(patch, raise_interrupt)
        result = invoke_fit(finished_directory, "--overwrite", "--seed", 1, *options)
    assert result.exit_code == 3
    assert "Kept the earlier result" in result.output
    files = read_files(finished_directory)
    assert files.pop("checkpoint.npz")
    assert files == expected

    assert invoke_fit(finished_directory, "--resume", "--seed", 1).exit_code == 0
    assert cx.load(finished_directory / "posterior.nc").info["seed"] == 1


def test_unfinished_overwrite_keeps_earlier_checkpoint(invoke_fit, reference_directory, tmp_path):
    invoke_fit(tmp_path, "--max-seconds", 1e-9)
    assert invoke_fit(tmp_path, "--overwrite", "--seed", 1, "--max-seconds", 1e-9).exit_code == 3
    assert invoke_fit(tmp_path, "--resume", "--seed", 2).exit_code == 2
    assert invoke_fit(tmp_path, "--resume").exit_code == 0
    np.testing.assert_array_equal(load_draws(tmp_path), load_draws(reference_directory))


def test_damaged_checkpoint_is_replaced_only_with_overwrite(invoke_fit, tmp_path):
    (tmp_path / "checkpoint.npz").write_bytes(b"damaged")
    result = invoke_fit(tmp_path, "--resume")
    assert result.exit_code == 2
    assert "checkpoint.npz is damaged" in result.output
    assert invoke_fit(tmp_path, "--overwrite").exit_code == 0


def test_second_fit_in_same_directory_is_refused(
    invoke_fit, reference_directory, tmp_path, monkeypatch
):
    directory = tmp_path / "new"
    second_results = []

    def invoke_second_fit():
        second_results.append(invoke_fit(directory, "--overwrite", "--seed", 1))

    call_after_search(monkeypatch, invoke_second_fit)
    assert invoke_fit(directory).exit_code == 0
    assert second_results[0].exit_code == 2
    assert "Another run is writing" in second_results[0].output
    np.testing.assert_array_equal(load_draws(directory), load_draws(reference_directory))


def test_lock_of_another_process_ends_when_it_is_killed(invoke_fit, tmp_path):
    code = (
        "import pathlib, sys\n"
        "from cardiax._io import lock_output_directory\n"
        "with lock_output_directory(pathlib.Path(sys.argv[1])):\n"
        "    print(flush=True)\n"
        "    input()"
    )
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert "Another run is writing" in invoke_fit(tmp_path).output
        process.kill()
    assert invoke_fit(tmp_path).exit_code == 0
