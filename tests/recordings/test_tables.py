"""Tables whose sweeps differ in length, time axis and missing samples."""

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.measure import biomarkers
from cardiax.recordings.read import read
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Pacing

TIME = np.arange(1600.0)
PULSES = np.where((TIME % 400 >= 48) & (TIME % 400 < 50), 1000.0, 0.0)
STIMULI = [48, 448, 848, 1248]
HEADER = "Time (ms),Vm (mV)"


@pytest.fixture
def voltage(beat_train):
    return beat_train(TIME, 50.2 + 400 * np.arange(4)).round(3)


@pytest.fixture
def table_reader(tmp_path):
    def read_table(lines, encoding="utf-8", **options):
        path = tmp_path / "cell.csv"
        text = lines if isinstance(lines, str) else "\n".join([*lines, ""])
        path.write_bytes(text.encode(encoding))
        return read(path, **options)

    return read_table


def format_rows(*columns, missing=""):
    """Format columns of any length, with `missing` for NaN and after the end of each."""
    padded = np.full((max(map(len, columns)), len(columns)), np.nan)
    for index, column in enumerate(columns):
        padded[: len(column), index] = column
    return [
        ",".join(missing if np.isnan(value) else f"{value:.9g}" for value in row)
        for row in padded.tolist()
    ]


def assert_sweeps(recording, *expected):
    for sweep, samples in zip(recording.sweeps, expected, strict=True):
        np.testing.assert_allclose([sweep.time, sweep.voltage], samples)


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Time 1 (ms),Vm 1 (mV),Time 2 (ms),Vm 2 (mV)", "taub"),
        ("Time,Vm,Time,Vm", "taub"),
        ("Time,Vm,Time.1,Vm.1", "taub"),
        ("x1,y1,x2,y2", "taub"),
        ("", "taub"),
        ("Vm,Time,Vm,Time", "atbu"),
        ("Time,Time,Vm,Vm", "tuab"),
        ("t2,t1,v1,v2", "utab"),
    ],
)
@pytest.mark.parametrize("length", [1600, 900])
def test_read_gives_each_sweep_its_own_time_column(table_reader, voltage, header, order, length):
    second = (TIME[:length] / 2, voltage[:length] - 1)
    columns = {"t": TIME, "a": voltage, "u": second[0], "b": second[1]}
    lines = [header, *format_rows(*map(columns.get, order))]
    assert_sweeps(table_reader(lines), (TIME, voltage), second)
    assert_sweeps(table_reader(lines, column=order.index("b")), second)


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("Time,control,Time,drug", "taub"),
        ("control,Time,drug,Time", "atbu"),
        ("tDrug,tControl,vControl,vDrug", "utab"),
        ("Time 1,Sweep 1,Sweep 3,Time 2,Sweep 2,Sweep 4", "taauab"),
    ],
)
def test_read_gives_selected_column_its_own_time(table_reader, voltage, header, order):
    columns = {"t": TIME, "a": voltage, "u": TIME / 2, "b": voltage - 1}
    lines = [header, *format_rows(*map(columns.get, order))]
    assert_sweeps(table_reader(lines, column=order.index("a")), (TIME, voltage))
    assert_sweeps(table_reader(lines, column=order.index("b")), (TIME / 2, voltage - 1))


def test_read_gives_no_sweep_the_time_of_a_later_signal(table_reader, voltage):
    rows = format_rows(TIME, voltage, voltage - 1, TIME / 2, 36 + TIME % 3)
    recording = table_reader(["Time,Vm 1,Vm 2,Time,Bath", *rows])
    assert_sweeps(recording, (TIME, voltage), (TIME, voltage - 1))


def test_read_gives_each_sweep_its_own_current_and_marker(table_reader, voltage):
    columns = (TIME, voltage, PULSES, np.roll(PULSES, -1), TIME / 2, voltage, 2 * PULSES, PULSES)
    lines = [",".join(2 * [f"{HEADER},I (pA),Stim"]), *format_rows(*columns)]
    first, second = table_reader(lines).sweeps
    np.testing.assert_array_equal([first.current, second.current], [PULSES, 2 * PULSES])
    assert (first.stimuli[0], second.stimuli[0]) == (47, 24)


def test_read_uses_current_only_at_equal_times(table_reader, voltage):
    header = f"{HEADER},Time (ms),I (pA)"
    recording = table_reader([header, *format_rows(TIME, voltage, TIME, PULSES)])
    np.testing.assert_array_equal(recording.sweeps[0].current, PULSES)
    lines = [header, *format_rows(TIME, voltage, TIME / 2, PULSES)]
    recording = table_reader(lines)
    assert recording.sweeps[0].current is None
    assert "3 I (pA)" in recording.notes[0]
    with pytest.raises(InputError, match=r"--current.*same times"):
        table_reader(lines, current="I")


def test_read_splits_rows_by_sweep_number(table_reader, voltage):
    numbers = np.repeat([1, 2], TIME.size)
    traces = np.concatenate([voltage, voltage - 1])
    shifted = format_rows(numbers, np.concatenate([TIME + 700, TIME]), traces)
    assert_sweeps(table_reader(["sweep,t,v", *shifted]), (TIME + 700, voltage), (TIME, voltage - 1))
    interleaved = np.reshape(format_rows(numbers, np.tile(TIME, 2), traces), (2, -1)).T.ravel()
    for lines in (["sweep,t,v", *interleaved], ["sweep,v", *format_rows(numbers, traces)]):
        assert_sweeps(table_reader(lines, dt=1), (TIME, voltage), (TIME, voltage - 1))


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "n/a", "#N/A", "#DIV/0!", "-", "inf"])
def test_read_keeps_sweeps_of_unequal_length(table_reader, voltage, missing):
    rows = format_rows(TIME, voltage, voltage[:100] - 1, voltage - 2, missing=missing)
    recording = table_reader(["Time (ms),Sweep 1 (mV),Sweep 2 (mV),Sweep 3 (mV)", *rows])
    assert_sweeps(recording, (TIME, voltage), (TIME[:100], voltage[:100] - 1), (TIME, voltage - 2))
    assert recording.notes == ("Missing samples are left out: 1,500 in sweep 1.",)


def test_read_keeps_trace_rows_of_unequal_length(table_reader, voltage):
    lines = [",".join(map(str, trace)) for trace in (voltage, voltage[:700])]
    recording = table_reader([*lines, "1,2"], dt=1)
    assert_sweeps(recording, (TIME, voltage), (TIME[:700], voltage[:700]))
    assert "too short" in recording.notes[0]
    with pytest.raises(InputError, match="truncated"):
        table_reader("\n".join(lines), dt=1)


@pytest.mark.parametrize("missing", ["", '""', "NaN", "#N/A"])
def test_read_keeps_time_across_missing_samples_of_single_column(table_reader, voltage, missing):
    is_present = (TIME % 400 < 120) | (TIME % 400 >= 135)
    rows = format_rows(np.where(is_present, voltage, np.nan), missing=missing)
    recording = table_reader(["Vm (mV)", *rows, "", ""], dt=1)
    assert_sweeps(recording, (TIME[is_present], voltage[is_present]))
    measured = biomarkers(recording)
    np.testing.assert_allclose(np.diff(measured.upstroke), 400, atol=0.01)
    np.testing.assert_allclose(measured.apd, 200, atol=0.5)


def test_read_ignores_double_spacing_of_single_column(table_reader, voltage):
    assert_sweeps(table_reader("\r\r\n".join(format_rows(voltage)), dt=1), (TIME, voltage))


def test_gap_keeps_stimuli_and_charge(table_reader, voltage):
    with_gaps = np.where(PULSES > 0, np.nan, voltage)
    for recording in (
        table_reader([f"{HEADER},I (pA)", *format_rows(TIME, with_gaps, PULSES)]),
        Recording.from_arrays(with_gaps, dt=1, current=PULSES),
    ):
        sweep = recording.sweeps[0]
        assert sweep.stimuli.tolist() == STIMULI
        assert sweep.current[:-1] @ np.diff(sweep.time) == pytest.approx(PULSES.sum())
        assert recording.notes == ("Missing samples are left out: 8 in sweep 0.",)


def test_read_fills_in_current_and_marker(table_reader, voltage):
    sparse = np.where(PULSES > 0, PULSES, np.nan)
    current = np.where(TIME == 300, np.nan, PULSES)
    recording = table_reader([f"{HEADER},I (pA)", *format_rows(TIME, voltage, current)])
    np.testing.assert_array_equal(recording.sweeps[0].current, PULSES)
    assert "interpolated" in recording.notes[0]
    rows = format_rows(TIME, voltage, sparse)
    assert table_reader([f"{HEADER},Stim", *rows]).sweeps[0].stimuli.tolist() == STIMULI
    with pytest.raises(InputError, match="current is missing at 1,592"):
        table_reader([f"{HEADER},I (pA)", *rows])


def test_read_never_replaces_unreadable_time_column_by_another(table_reader, voltage):
    rows = [row.replace(",", " ms,", 1) for row in format_rows(TIME, voltage, TIME / 2, voltage)]
    with pytest.raises(InputError, match="'0 ms' in row 1"):
        table_reader([f"{HEADER},{HEADER}", *rows])


def test_read_keeps_separator_beside_text_with_numbers(table_reader, voltage):
    rows = [f"{row},1 Mar 2024" for row in format_rows(TIME, voltage)]
    lines = [line.replace(",", "\t") for line in [f"{HEADER},Date", *rows]]
    assert_sweeps(table_reader(lines), (TIME, voltage))


def test_read_counts_missing_first_sample_and_empty_column(table_reader, voltage):
    recording = table_reader(["Vm (uV)", '""', *format_rows(1000 * voltage[1:])], dt=1)
    assert_sweeps(recording, (TIME[1:], voltage[1:]))
    with pytest.raises(InputError, match="no voltages"):
        table_reader([HEADER, *format_rows(TIME, [])], dt=1)


@pytest.mark.parametrize("cell", ["", "overload"])
def test_read_ignores_defect_of_unused_column(table_reader, voltage, cell):
    rows = format_rows(TIME, voltage, 36 + TIME % 3)
    rows[300] = f"300,{voltage[300]},{cell}"
    recording = table_reader([f"{HEADER},T (°C)", *rows])
    assert_sweeps(recording, (TIME, voltage))
    assert "left out: 2 T (°C)" in recording.notes[0]


@pytest.mark.parametrize(
    "footer",
    [
        "End of file",
        "1600\n",
        "16",
        "\nMean,-51.5\nExported by A, B, C, and D\n",
        ",-51.5\n",
        "```\n",
    ],
)
def test_read_notes_footer(table_reader, voltage, footer):
    recording = table_reader("\n".join([HEADER, *format_rows(TIME, voltage), footer]))
    assert_sweeps(recording, (TIME, voltage))
    assert len(recording.notes) == 1


def test_read_takes_no_long_run_of_labeled_rows_for_a_footer(table_reader, voltage):
    rows = enumerate(format_rows(TIME, voltage))
    lines = [f"{10 if index < 1200 else 'washout'},{row}" for index, row in rows]
    assert_sweeps(table_reader([f"Dose,{HEADER}", *lines]), (TIME, voltage))


@pytest.mark.parametrize("repeats", [[90], [0, 90, 90, 1599], range(1600)])
def test_read_drops_repeated_rows(table_reader, voltage, repeats):
    rows = sorted([*range(TIME.size), *repeats])
    recording = table_reader([HEADER, *format_rows(TIME[rows], voltage[rows])])
    assert_sweeps(recording, (TIME, voltage))
    assert "repeat" in recording.notes[0]


def test_read_keeps_last_row_of_event(table_reader, voltage):
    rows = format_rows(TIME, voltage, PULSES)
    rows.insert(48, f"48,{voltage[48] - 0.01},0")
    sweep = table_reader([f"{HEADER},I (pA)", *rows]).sweeps[0]
    np.testing.assert_allclose([sweep.voltage, sweep.current], [voltage, PULSES])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_read_accepts_line_break_in_quoted_heading(table_reader, voltage, newline):
    lines = ['5" dish', '"Time', '(us)","Vm', '(V)"', *format_rows(TIME * 1000, voltage / 1000)]
    recording = table_reader(newline.join(lines))
    assert_sweeps(recording, (TIME, voltage))
    assert recording.notes == ()


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_read_decodes_windows_encodings(table_reader, voltage, encoding):
    lines = ["Time (µs),Vm (µV)", *format_rows(TIME * 1000, voltage * 1000)]
    assert_sweeps(table_reader(lines, encoding), (TIME, voltage))


def test_read_loads_atf_with_one_trace(table_reader, voltage):
    header = 'ATF\t1.0\n2\t2\n"Comment="\n"Signals="\t"Vm"\n"Time (s)"\t"Trace #1 (mV)"'
    rows = [row.replace(",", "\t") for row in format_rows(TIME / 1000, voltage)]
    assert_sweeps(table_reader([header, *rows]), (TIME, voltage))
    lines = ["ATF3 knockout", HEADER, *format_rows(TIME, voltage)]
    assert_sweeps(table_reader(lines), (TIME, voltage))


def test_read_keeps_labchart_channels_aligned_beside_disabled_one(table_reader, voltage):
    header = "Interval=\t1 ms\nChannelTitle=\tT\tVm\tOff\nRange=\t50 C\t100 mV\t10 V"
    rows = format_rows(TIME / 1000, np.full(TIME.size, 37), voltage, [], missing="NaN")
    recording = table_reader([header, *(row.replace(",", "\t") for row in rows)])
    assert_sweeps(recording, (TIME, voltage))


@pytest.mark.parametrize(("frame_rate", "seconds"), [(50, 8), (50, 120), (25, 60), (10, 300)])
def test_read_asks_for_unit_of_video_times(table_reader, beat_train, frame_rate, seconds):
    time = np.arange(frame_rate * seconds) / frame_rate
    signal = beat_train(1000 * time, np.arange(100, 1000 * seconds, 1000), 500, 30, 4, 1)
    lines = ["time,F", *format_rows(time, signal)]
    with pytest.raises(InputError, match=r"ms or in s.*--time-unit"):
        table_reader(lines)
    assert table_reader(lines, time_unit="s").dt == 1000 / frame_rate


def test_read_takes_noisy_uncalibrated_beat_at_20_khz_to_be_in_ms(table_reader, beat_train):
    time = np.arange(0, 400, 0.05)
    noise = np.random.default_rng(0).normal(0, 0.15, time.size)
    signal = beat_train(time, [50], rest=0, amplitude=1) + noise
    assert table_reader(["time,F", *format_rows(time, signal)]).dt == 0.05


@pytest.mark.parametrize("unit", ["mV", "V", None])
def test_recording_converts_sweeps_to_millivolts(voltage, unit):
    sweeps = (Sweep(TIME, voltage / 1000, unit="V"), Sweep(TIME, voltage * 1000, unit="µV"))
    recording = Recording(sweeps, unit=unit)
    assert_sweeps(recording, (TIME, voltage), (TIME, voltage))
    assert {recording.unit, *(sweep.unit for sweep in recording.sweeps)} == {"mV"}


def test_recording_keeps_prepared_sweep_in_unit_of_model(voltage):
    sweeps = (Sweep(TIME, voltage / 1000, Pacing(400), unit="V"),)
    assert_sweeps(Recording(sweeps, unit="V"), (TIME, voltage / 1000))
    assert_sweeps(Recording(sweeps, unit="mV"), (TIME, voltage))
