"""The further signals of a recording: from arrays, from files and on the command line."""

import numpy as np
import pytest

import cardiax as cx
from cardiax.cli.observe import apply_observe_option

TIME = np.arange(0, 1000.0, 2)
VOLTAGE = np.where(TIME % 400 < 150, 20.0, -80.0) + np.sin(TIME)
DYE = 1 + 0.001 * TIME


def write_table(path, columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(columns), comments="")
    return path


def test_from_arrays_keeps_signal_where_voltage_is_missing():
    voltage = np.where(TIME < 10, np.nan, VOLTAGE)
    dye = np.where(TIME > 900, np.nan, DYE)
    recording = cx.Recording.from_arrays([voltage] * 2, dt=2, signals={"dye": [dye, 2 * dye]})
    signal = recording.sweeps[1].signals["dye"]
    np.testing.assert_array_equal(signal.time, TIME[TIME <= 900])
    np.testing.assert_array_equal(signal.values, 2 * DYE[TIME <= 900])


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"dye": DYE[1:]}, "500 times but the signal 'dye' has shape"),
        ({"dye": [DYE, DYE]}, "has 2 rows, but voltage has 1"),
        ({"voltage": DYE}, "cannot name a signal"),
        (DYE, "signals must be a dict"),
    ],
)
def test_from_arrays_rejects_invalid_signals(signals, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Recording.from_arrays(VOLTAGE, dt=2, signals=signals)


@pytest.mark.parametrize("selector", ["fura", 1])
def test_read_takes_signal_from_column_of_raw_table(tmp_path, selector):
    columns = {"time (s)": TIME / 1000, "fura (V)": DYE, "dye": VOLTAGE}
    recording = cx.read(write_table(tmp_path / "cell.csv", columns), signals={"calcium": selector})
    signal = recording.sweeps[0].signals["calcium"]
    np.testing.assert_allclose(recording.voltage, VOLTAGE)
    np.testing.assert_allclose([signal.time, signal.values], [TIME, DYE])
    assert signal.unit == "V"
    assert not any("left out" in note for note in recording.notes)


def test_read_splits_signal_of_prepared_table_by_cycle_length(tmp_path):
    cycle_lengths = np.where(np.arange(TIME.size) % 2, 400, 500)
    columns = {"cycle_length": cycle_lengths, "time": TIME, "u": VOLTAGE / 100, "ca": DYE}
    recording = cx.read(write_table(tmp_path / "cell.csv", columns), signals={"calcium": "ca"})
    for index, sweep in enumerate(recording.sweeps):
        np.testing.assert_allclose(sweep.signals["calcium"][:2], [TIME[index::2], DYE[index::2]])
    assert len(recording.sweeps) == 2


def test_read_takes_signal_of_each_sweep_in_voltage_clamp(tmp_path):
    columns = {"t (ms)": TIME, "V (mV)": VOLTAGE.round(-1)}
    for number in (1, 2):
        columns |= {f"I{number} (nA)": number * VOLTAGE, "dye (V)" + " " * number: number * DYE}
    path = write_table(tmp_path / "cell.csv", columns)
    recording = cx.read(path, clamp="voltage", signals={"calcium": "dye"})
    for number, sweep in zip((1, 2), recording.sweeps, strict=True):
        np.testing.assert_allclose(sweep.current, 1000 * number * VOLTAGE)
        np.testing.assert_allclose(sweep.signals["calcium"][:2], [TIME, number * DYE])
    assert not any("left out" in note for note in recording.notes)


def test_read_rejects_the_voltage_as_a_signal(tmp_path):
    path = write_table(tmp_path / "cell.csv", {"time": TIME, "V": VOLTAGE})
    with pytest.raises(cx.InputError, match="'calcium' must have a column of its own"):
        cx.read(path, column="V", signals={"calcium": "V"})


@pytest.mark.parametrize(
    ("values", "expected", "expected_reading"),
    [
        ((), None, {}),
        (("h",), "h", {}),
        (("u", "Fura 2=ca"), {"voltage": "u", "Fura 2": "ca"}, {"signals": {"Fura 2": "Fura 2"}}),
        (("current=ikr.IKr",), {"current": "ikr.IKr"}, {}),
    ],
)
def test_observe_option_gives_arguments_of_problem_and_read(values, expected, expected_reading):
    options = {"observe": values}
    reading = {}
    apply_observe_option(options, reading)
    assert (options["observe"], reading) == (expected, expected_reading)


@pytest.mark.parametrize("values", [("u", "h"), ("u", "voltage=h"), ("ca=",), ("=ca",)])
def test_observe_option_rejects_repeated_or_incomplete_values(values):
    with pytest.raises(cx.InputError, match="--observe"):
        apply_observe_option({"observe": values}, {})
