"""Text tables with the blank lines, remarks and irregular rows that editing leaves in them."""

import numpy as np
import pytest

from cardiax._text import decode_text
from cardiax.errors import InputError
from cardiax.recordings.read import read
from cardiax.simulation.protocols import Pacing

TIME = np.arange(300.0)
VOLTAGE = (-80.123 + 110 * np.exp(-((TIME / 100) ** 4))).round(3)
HEADER = "Time (ms),Vm (mV)"
ROWS = [f"{time:g},{value}" for time, value in zip(TIME, VOLTAGE, strict=True)]
COLUMN = list(map(str, VOLTAGE))
PREPARED_ROWS = [f"400,{1600 + 20 * index},{0.9**index:.4f}" for index in range(30)]


@pytest.fixture
def line_reader(tmp_path):
    def read_lines(lines, newline="\n", **options):
        path = tmp_path / "cell.csv"
        path.write_bytes(newline.join(lines).encode())
        return read(path, **options)

    return read_lines


def assert_trace(recording, samples=slice(None)):
    expected = [TIME[samples], VOLTAGE[samples]]
    np.testing.assert_allclose([recording.time, recording.voltage], expected)


def append_cell(rows, cell):
    return [f"{row},{cell}" for row in rows]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r\r\n", "\n\n", "\n \n", "\r\n\r\n\r\n"])
@pytest.mark.parametrize(
    "lines",
    [
        ["", "", "Vm (mV)", "", *COLUMN, "", ""],
        ["", *COLUMN],
        [*COLUMN[:70], "", *COLUMN[70:]],
        [*COLUMN[:100], "", "", *COLUMN[100:200], "", "", *COLUMN[200:]],
    ],
    ids=["around", "before", "two blocks", "equal blocks"],
)
def test_read_ignores_blank_layout_lines_of_single_column(line_reader, lines, newline):
    recording = line_reader(lines, newline, dt=1, unit="mV")
    assert_trace(recording)
    assert len(recording.notes) == ("" in lines[10:-10])


@pytest.mark.parametrize("newline", ["\n", "\r\r\n"])
@pytest.mark.parametrize(
    ("missing", "indices"), [("", [20, 90]), ("", [20, 21, 22]), ("NaN", [20]), ('""', [0, 20])]
)
def test_read_keeps_missing_samples_of_single_column(line_reader, newline, missing, indices):
    lines = [missing if index in indices else line for index, line in enumerate(COLUMN)]
    assert_trace(line_reader(lines, newline, dt=1), ~np.isin(TIME, indices))


@pytest.mark.parametrize("preamble", [[], ["Vm (mV)"]])
def test_read_notes_first_cell_that_is_taken_for_heading(line_reader, preamble):
    recording = line_reader([*preamble, "about -79.9", *COLUMN], dt=1)
    assert "'about -79.9' is read as a heading" in recording.notes[0]


LAYOUTS = {
    "column starts late": [f"{HEADER},Bath", *ROWS[:50], *append_cell(ROWS[50:], 37)],
    "column ends early": [f"{HEADER},Bath", *append_cell(ROWS[:50], 37), *ROWS[50:]],
    "labels end early": [f"{HEADER},Event", *append_cell(ROWS[:50], "control"), *ROWS[50:]],
    "remark in first row": [HEADER, f"{ROWS[0]},start", *ROWS[1:]],
    "unused heading": [f"{HEADER},Remarks", *ROWS],
    "comment below header": [HEADER, "# after washout", *ROWS],
    "subtitle below header": [HEADER, "Control,", *ROWS],
    "unknown unit": ["Time,Vm,Bath", "ms,mV,°C", *append_cell(ROWS, 37)],
    "hash in label": [f"Cell,{HEADER}", *(f"cell #3,{row} # remark" for row in ROWS)],
    "repeated header": [HEADER, *ROWS[:50], "", HEADER, *ROWS[50:]],
    "repeated header, spaces": [
        line.replace(",", " ") for line in [HEADER, *ROWS[:50], HEADER, *ROWS[50:]]
    ],
    "unnamed index, spaces": [
        "Time (ms) Vm (mV)",
        *(f"{number} {row.replace(',', ' ')}" for number, row in enumerate(ROWS, 1)),
    ],
}


@pytest.mark.parametrize("newline", ["\n", "\r\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_keeps_header_and_every_row(line_reader, layout, newline):
    recording = line_reader(LAYOUTS[layout], newline)
    assert_trace(recording)
    assert not any("is taken to be" in note for note in recording.notes)


@pytest.mark.parametrize(
    "lines",
    [
        ["cycle_length,time,u", "# CL 400 ms", *PREPARED_ROWS],
        ["cycle_length,time,u", "Control,,", *PREPARED_ROWS],
        ["cycle_length,time,u", "ms,ms,dimensionless", *PREPARED_ROWS],
        ["cycle_length,time,u,remarks", *PREPARED_ROWS],
        [",cycle_length,time,signal", *(f"{i},{row}" for i, row in enumerate(PREPARED_ROWS))],
    ],
)
def test_read_recognizes_edited_prepared_table(line_reader, lines):
    (sweep,) = line_reader(lines).sweeps
    assert sweep.protocol == Pacing(400, 6)
    np.testing.assert_allclose(sweep.voltage, 0.9 ** np.arange(30), atol=1e-4)


def test_read_accepts_numbers_as_sweep_names(line_reader):
    assert_trace(line_reader(["Time (ms),0.1,0.3", *append_cell(ROWS, -80)]))


@pytest.mark.parametrize("cell", ["1.#QNAN0", "-1.#IND", "1.#INF"])
def test_read_takes_windows_nan_for_missing(line_reader, cell):
    assert_trace(line_reader([HEADER, *ROWS[:50], f"50,{cell}", *ROWS[51:]]), TIME != 50)


@pytest.mark.parametrize("padding", [(0, 300), (2300, 0)])
def test_read_finds_decimal_commas_beside_integer_rows(line_reader, padding):
    voltage = np.pad(VOLTAGE, padding, constant_values=-80)
    lines = [f"{index};{value:g}".replace(".", ",") for index, value in enumerate(voltage)]
    np.testing.assert_allclose(line_reader(["t;v", *lines]).voltage, voltage)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, *(row.replace(".", ",") for row in ROWS)], "decimal commas"),
        ([f'"{row}"' for row in ROWS], "one line is '\"299,-80.123\"'"),
    ],
)
def test_read_names_cause_of_unreadable_rows(line_reader, lines, message):
    with pytest.raises(InputError, match=message):
        line_reader(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_decode_text_logs_nothing_for_empty_text(caplog, encoding):
    assert decode_text("".encode(encoding)) == ""
    assert caplog.records == []
