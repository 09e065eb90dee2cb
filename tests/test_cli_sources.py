"""The data that `cardiax fit` gives to `Problem`, when its files are of several kinds."""

import numpy as np
import pytest
from click.testing import CliRunner

import cardiax as cx
from cardiax.cli import main

TIME = np.arange(0, 1000.0, 2)
VOLTAGE = np.where(TIME % 400 < 150, 20.0, -80.0)


@pytest.fixture
def invoke_fit(tmp_path, monkeypatch):
    """Runs the command up to the construction of its problem, and returns the data or the error."""
    monkeypatch.chdir(tmp_path)
    tables = {
        "paced.csv": ("t (ms),V (mV),Fura", VOLTAGE + np.sin(TIME), TIME**2),
        "clamped.csv": ("t (ms),V (mV),I (pA)", VOLTAGE, np.sin(TIME)),
    }
    for name, (header, *columns) in tables.items():
        rows = np.column_stack([TIME, *columns])
        np.savetxt(name, rows, delimiter=",", header=header, comments="")
    (tmp_path / "apds.csv").write_text("cycle_length,apd90\n600,243\n450,221\n")
    calls = []

    def record_data(_problem, _model, data, **_):
        calls.append(data)
        raise cx.InputError("recorded")

    monkeypatch.setattr(cx.Problem, "__init__", record_data)

    def invoke_command(arguments):
        result = CliRunner().invoke(main, f"fit {arguments} --model fenton-karma --out out")
        assert result.exit_code == 2
        return calls[0] if calls else result.output

    return invoke_command


def test_fit_reads_each_file_as_its_own_kind(invoke_fit):
    data = invoke_fit(
        "paced.csv clamped.csv --apds apds.csv --clamp current --clamp voltage --cycle-length 400 "
        "--observe Fura=w --condition a --condition b --condition a"
    )
    paced, durations = data["a"]
    (clamped,) = data["b"]
    assert (paced.sweeps[0].cycle_length, list(paced.sweeps[0].signals)) == (400, ["Fura"])
    assert (clamped.sweeps[0].clamp, clamped.sweeps[0].signals) == ("voltage", {})
    assert durations.apd == {600: [243], 450: [221]}


def test_fit_takes_apds_without_recordings(invoke_fit):
    (durations,) = invoke_fit("--apds apds.csv")
    assert durations.percent == 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give FILES, or a table of APDs"),
        ("paced.csv --observe Fluo=w", "no column 'Fluo'. Choose from"),
        ("paced.csv paced.csv --column V --observe Fluo=w", "'Fluo', which no recording has"),
        ("paced.csv --clamp current --clamp voltage", "--clamp is given 2 times for 1 files"),
    ],
)
def test_fit_rejects_options_that_do_not_match_files(invoke_fit, arguments, message):
    assert message in invoke_fit(arguments)
