"""Prepared tables: their options, units and column names."""

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.read import read
from cardiax.simulation.protocols import Pacing

CYCLE_LENGTHS = np.repeat([400.0, 300.0], 60)
TIME = 4 * CYCLE_LENGTHS + np.tile(np.arange(0, 600, 10), 2)
VOLTAGE = np.exp(-((TIME % CYCLE_LENGTHS / 150) ** 4))
HEADER = "cycle_length,time,u"


@pytest.fixture
def table_reader(tmp_path):
    def read_table(header, *columns, **options):
        path = tmp_path / "cell.csv"
        np.savetxt(path, np.transpose(columns), "%.12g", ",", header=header, comments="")
        return read(path, **options)

    return read_table


def assert_prepared(recording, time=TIME, voltage=VOLTAGE):
    assert [sweep.protocol for sweep in recording.sweeps] == [Pacing(400, 6), Pacing(300, 6)]
    samples = np.hstack([[sweep.time, sweep.voltage] for sweep in recording.sweeps])
    np.testing.assert_allclose(samples, [time, voltage])


def test_read_applies_column_and_unit(table_reader):
    table = (f"{HEADER},u2", CYCLE_LENGTHS, TIME, VOLTAGE, VOLTAGE / 10)
    recording = table_reader(*table)
    assert_prepared(recording)
    assert "left out: 3 u2" in recording.notes[0]
    assert_prepared(table_reader(*table, column="u2"), voltage=VOLTAGE / 10)
    recording = table_reader(*table, column="u2", unit="V")
    assert_prepared(recording, voltage=100 * VOLTAGE)
    assert recording.unit == "mV"


@pytest.mark.parametrize(
    "options", [{"dt": 1}, {"current": 2}, {"stimulus": 2}, {"cycle_length": 400}]
)
def test_read_rejects_options_that_cannot_apply(table_reader, options):
    with pytest.raises(InputError, match=f"Omit .*{next(iter(options))}= in Python"):
        table_reader(HEADER, CYCLE_LENGTHS, TIME, VOLTAGE, **options)


@pytest.mark.parametrize(("unit", "scale"), [("s", 1e-3), ("us", 1e3)])
@pytest.mark.parametrize("shares_unit", [False, True])
def test_read_asks_for_and_applies_time_unit(table_reader, unit, scale, shares_unit):
    columns = (CYCLE_LENGTHS * (scale if shares_unit else 1), TIME * scale, VOLTAGE)
    with pytest.raises(InputError, match=r"ms\..*--time-unit"):
        table_reader(HEADER, *columns)
    assert_prepared(table_reader(HEADER, *columns, time_unit=unit))
    assert_prepared(table_reader(f"cycle_length,time ({unit}),u", *columns))


@pytest.mark.parametrize("name", ["voltage", "Vm", "signal"])
def test_read_accepts_other_name_for_u(table_reader, name):
    assert_prepared(table_reader(f"cycle_length,time,{name}", CYCLE_LENGTHS, TIME, VOLTAGE))


@pytest.mark.parametrize(
    ("time", "voltage"), [(TIME, 110 * VOLTAGE - 80), (TIME - 4 * CYCLE_LENGTHS, VOLTAGE)]
)
def test_read_keeps_raw_table_with_cycle_lengths_raw(table_reader, time, voltage):
    sweeps = table_reader("cycle_length,time,voltage", CYCLE_LENGTHS, time, voltage).sweeps
    assert [(sweep.protocol, sweep.time.size) for sweep in sweeps] == [(None, 60), (None, 60)]


def test_read_leaves_out_missing_and_repeated_rows(table_reader):
    table = np.array([CYCLE_LENGTHS, TIME, VOLTAGE])
    table[1, 3] = np.nan
    table[2, 70] = np.nan
    recording = table_reader(HEADER, *np.insert(table, 10, table[:, 10], axis=1))
    assert_prepared(recording, np.delete(TIME, [3, 70]), np.delete(VOLTAGE, [3, 70]))
    assert len(recording.notes) == 3
    table[0, 5] = np.nan
    with pytest.raises(InputError, match="cycle length is missing in 1 "):
        table_reader(HEADER, *table)
