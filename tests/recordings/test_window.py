"""`read(path, window=...)` and `--window`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from cardiax.cli import main
from cardiax.errors import InputError
from cardiax.recordings.beats import find_beats
from cardiax.recordings.read import read

TIME = np.arange(10_000, 14_000, 0.5)
STIMULI = 10_050 + 400 * np.arange(10)


@pytest.fixture
def paced_file(tmp_path, beat_train):
    """A table in seconds that starts at 10 s, whose APD90 is 150 ms and then 250 ms."""
    voltage = beat_train(TIME, STIMULI + 4, np.repeat([150, 250], 5))
    current = 500.0 * ((TIME - STIMULI[0]) % 400 < 2)
    path = tmp_path / "cell.csv"
    table = np.column_stack([TIME / 1000, voltage, current])
    np.savetxt(path, table, delimiter=",", header="Time (s),Vm (mV),Im (pA)", comments="")
    return path


def test_read_cuts_samples_current_and_stimuli_to_window(paced_file):
    (whole,) = read(paced_file).sweeps
    (sweep,) = read(paced_file, window=(10_400, 12_000)).sweeps
    np.testing.assert_allclose(sweep.time, np.arange(10_400, 12_000, 0.5))
    np.testing.assert_array_equal(sweep.voltage, whole.voltage[800:4000])
    np.testing.assert_array_equal(sweep.current, whole.current[800:4000])
    np.testing.assert_allclose(sweep.stimuli, STIMULI[1:5])


def test_read_accepts_infinite_window(paced_file):
    assert read(paced_file, window=(13_000, np.inf)).time[[0, -1]] == pytest.approx(
        [13e3, TIME[-1]]
    )


def test_any_window_of_regular_beats_is_regular(paced_file):
    edge_offsets = [-20, 0, 1, 3, 5, 100]  # before, within and after a pulse and an upstroke
    for start in STIMULI[0] + edge_offsets:
        for stop in STIMULI[4] + edge_offsets:
            beats = find_beats(read(paced_file, window=(start, stop)).sweeps[0])
            assert beats.irregularity is None, (start, stop)
            assert beats.cycle_length == pytest.approx(400, abs=0.5)


def test_read_cuts_each_selected_sweep_of_binary_file(tmp_path, beat_train):
    traces = np.array([beat_train(TIME, STIMULI) + offset for offset in range(3)])
    np.save(tmp_path / "a.npy", traces)
    recording = read(tmp_path / "a.npy", dt=0.5, sweep=[2, 0], window=(100, 200))
    assert [sweep.number for sweep in recording.sweeps] == [2, 0]
    actual = [sweep.voltage for sweep in recording.sweeps]
    np.testing.assert_array_equal(actual, traces[[2, 0], 200:400])


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((12_000, 11_000), "starts at 12000 ms and stops at 11000 ms"),
        ((11_000, 11_000), "less than its stop"),
        ((0, 4000), "holds 0 of the samples.*from 10000 to 13999.5 ms"),
        ((11_000, 11_000.1), "holds 1 of the samples"),
        ((np.nan, 11_000), "two times"),
        (11_000, "two times"),
        (("first", "last"), "window must be"),
    ],
)
def test_read_rejects_invalid_window(paced_file, window, message):
    with pytest.raises(InputError, match=message):
        read(paced_file, window=window)


def test_read_rejects_window_of_prepared_table(problems):
    with pytest.raises(InputError, match="prepared table"):
        read(problems / "ms.csv", window=(0, 5000))


def test_inspect_shows_time_axis_and_applies_window(paced_file):
    assert "10000 ms" in CliRunner().invoke(main, ["inspect", str(paced_file)]).stdout
    arguments = ["inspect", str(paced_file), "--window", "10000", "12000", "--json"]
    (summary,) = json.loads(CliRunner().invoke(main, arguments).stdout)["sweeps"]
    assert summary["apd90"] == pytest.approx([150] * 5, abs=0.5)


@pytest.mark.parametrize("command", ["fit", "cohort"])
def test_command_rejects_reversed_window(paced_file, command):
    source = paced_file if command == "fit" else paced_file.parent
    arguments = [command, source, "--model", "mitchell-schaeffer", "--window", 2, 1]
    arguments += ["--out", paced_file.parent / "out"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 2
    assert "less than its stop" in result.output


@pytest.mark.slow
def test_fit_uses_window_and_reports_its_command(paced_file, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "cardiax.plots.report", lambda *args, command: calls.append((*args, command))
    )
    arguments = ["fit", paced_file, "--model", "mitchell-schaeffer", "--window", 10_000, 12_000]
    arguments += ["--out", paced_file.parent / "out", "--max-seconds", 1e-6]
    CliRunner().invoke(main, list(map(str, arguments)))
    ((posterior, _, command),) = calls
    upstrokes = posterior.problem.trials[0].provenance.excerpt.beats.fitted_upstrokes
    assert upstrokes == pytest.approx(STIMULI[:5] + 4, abs=0.5)
    assert "--window 10000.0 12000.0" in command
