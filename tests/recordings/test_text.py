"""Text formats, and the construction of recordings from arrays."""

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.read import read
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Pacing

TIME = np.arange(0, 500, 0.5)
PULSE = np.where((TIME >= 48) & (TIME < 50), 1.0, 0.0)
VOLTAGE_STEP = np.where((TIME > 100) & (TIME < 300), -20.0, -80.0)


@pytest.fixture
def voltage(beat_train):
    return beat_train(TIME, [50.2]).round(3)


@pytest.fixture
def text_reader(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "cell.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **options)

    return read_text


def format_table(*columns, header="", separator=",", decimal_mark=".", newline="\n"):
    rows = (
        separator.join(f"{value:.9g}".replace(".", decimal_mark) for value in row)
        for row in np.transpose(columns)
    )
    return header + newline.join(rows) + newline


@pytest.mark.parametrize(
    ("separator", "decimal_mark"),
    [
        (",", "."),
        (", ", "."),
        (";", ","),
        (";", "."),
        ("\t", ","),
        ("  ", "."),
        (" ", ","),
        ("|", "."),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_detects_separator_and_decimal_mark(
    text_reader, voltage, separator, decimal_mark, newline
):
    recording = text_reader(
        format_table(TIME, voltage, separator=separator, decimal_mark=decimal_mark, newline=newline)
    )
    np.testing.assert_allclose([recording.time, recording.voltage], [TIME, voltage])
    assert (recording.name, recording.dt, recording.unit) == ("cell.txt", 0.5, "mV")


@pytest.mark.parametrize(
    "header",
    [
        "",
        "t v\n",
        "\ufeffTime (s),Vm [V]\n",
        '"time_s","voltage_volts"\n',
        "Zeit / s,Spannung / V\n",
        "Time,Channel 1\ns,V\n",
        "Cell 3, 37 C\nRate,2000\n\n# time,voltage\n",
        "Sample 12\n",
        ",0\n",
    ],
)
def test_read_converts_seconds_and_volts_under_any_header(text_reader, voltage, header):
    recording = text_reader(format_table(TIME / 1000, voltage / 1000, header=header))
    np.testing.assert_allclose([recording.time, recording.voltage], [TIME, voltage])


@pytest.mark.parametrize("header", ["", "Time course, current clamp\n", "v\n"])
@pytest.mark.parametrize("decimal_mark", ".,")
def test_read_requires_dt_for_single_column(text_reader, voltage, header, decimal_mark):
    text = format_table(voltage + 0.0001, header=header, decimal_mark=decimal_mark)
    np.testing.assert_allclose(text_reader(text, dt=0.5).voltage, voltage + 0.0001)
    with pytest.raises(InputError, match=r"no sample interval.*--dt"):
        text_reader(text)


def test_read_distinguishes_integer_columns_from_decimal_commas(text_reader, voltage):
    counts = np.round(10 * voltage + 900)
    np.testing.assert_array_equal(
        text_reader(format_table(np.arange(1000), counts), dt=0.5).voltage, counts
    )


@pytest.mark.parametrize("header", ["", ",time,v\n", "time,v\n", "Sample,t,Vm\n"])
def test_read_skips_index_column(text_reader, voltage, header):
    recording = text_reader(format_table(np.arange(1000) + 7, TIME, voltage, header=header))
    np.testing.assert_allclose([recording.time, recording.voltage], [TIME, voltage])


def test_read_repairs_rounded_timestamps(text_reader, voltage):
    recording = text_reader(
        format_table((TIME / 1000 + 1e-4).round(3), voltage, header="t (s),v\n")
    )
    np.testing.assert_allclose(recording.time, TIME, atol=0.3)
    assert recording.dt == pytest.approx(0.5, rel=1e-4)


def test_read_skips_label_and_date_columns(text_reader, voltage):
    rows = "".join(
        f"cell A,01.02.2024,{time},{value}\n" for time, value in zip(TIME, voltage, strict=True)
    )
    np.testing.assert_allclose(text_reader("id,date,t,v\n" + rows).voltage, voltage)


def test_read_splits_sweeps_in_columns_rows_and_concatenated(text_reader, voltage):
    traces = np.array([voltage, voltage - 1, voltage - 2])
    texts = [
        format_table(TIME, *traces),
        format_table(TIME, *traces, header="Time (ms),Sweep 1,Sweep 2,Sweep 3\n"),
        format_table(*traces.T, separator=" "),
        format_table(*np.vstack([TIME, traces]).T, separator=";", decimal_mark=","),
        format_table(
            np.repeat([1, 2, 3], 1000), np.tile(TIME, 3), traces.ravel(), header="sweep,t,v\n"
        ),
    ]
    for text in texts:
        np.testing.assert_allclose(
            [sweep.voltage for sweep in text_reader(text, dt=0.5).sweeps], traces
        )
    np.testing.assert_allclose(text_reader(texts[0], sweep=2).voltage, traces[2])
    with pytest.raises(InputError, match="3 sweeps"):
        _ = text_reader(texts[0]).voltage


@pytest.mark.parametrize("sign", [1, -1])
def test_read_converts_current_to_positive_picoamperes(text_reader, voltage, sign):
    recording = text_reader(
        format_table(TIME, sign * 2 * PULSE, voltage, header="t (ms),I (nA),V (mV)\n")
    )
    np.testing.assert_allclose(recording.sweeps[0].current, 2000 * PULSE)
    assert (recording.sweeps[0].stimuli.tolist(), recording.current_unit) == ([48], "pA")
    assert len(recording.notes) == (1 if sign < 0 else 0)


def test_read_detects_stimulus_channel(text_reader, voltage):
    sweep = text_reader(
        format_table(TIME, 5 * PULSE, voltage, header="t,Stim (V),Vm (mV)\n")
    ).sweeps[0]
    assert (sweep.stimuli.tolist(), sweep.current) == ([48], None)


def test_read_options_resolve_ambiguity(text_reader, voltage):
    text = format_table(TIME, voltage, 300 * PULSE)
    with pytest.raises(InputError, match="--column"):
        text_reader(text)
    np.testing.assert_allclose(text_reader(text, current=2).sweeps[0].current, 300 * PULSE)
    text = format_table(TIME, voltage, voltage + 1, header="t,left,right\n")
    np.testing.assert_allclose(text_reader(text, column="Right").voltage, voltage + 1)
    text = format_table(np.arange(4000) / 100, np.tile(voltage, 4))
    with pytest.raises(InputError, match="--time-unit"):
        text_reader(text)
    assert (text_reader(text, time_unit="s").dt, text_reader(text, dt=0.01).dt) == (10, 0.01)
    np.testing.assert_allclose(text_reader(text, dt=10, unit="uV").voltage[:1000], voltage / 1000)


def test_read_loads_labchart_blocks(text_reader, voltage):
    header = (
        "Interval=\t0,5 ms\nExcelDateTime=\t4,5e+04\t01.03.2024 10:00:00\n"
        "DateFormat=\t\nChannelTitle=\tForce\tElectrode\nRange=\t10,000 V\t10,000 V\n"
        "UnitName=\tmN\t*\nTopValue=\t5,0\t*\n"
    )
    block = format_table(
        TIME / 1000, np.sin(TIME), voltage / 1000, header=header, separator="\t", decimal_mark=","
    )
    recording = text_reader(block + block[:-1] + "\t#* Drug added, 10 uM\n")
    np.testing.assert_allclose([sweep.voltage for sweep in recording.sweeps], [voltage, voltage])
    assert recording.dt == 0.5


def test_read_loads_atf_with_two_signals(text_reader, voltage):
    header = (
        'ATF\t1.0\n2\t5\n"Comment=K=5.4, 37 C"\n"Signals="\t"Vm"\t"Im"\t"Vm"\t"Im"\n"Time (s)"\t'
        '"Trace #1 (mV)"\t"Trace #1 (pA)"\t"Trace #2 (mV)"\t"Trace #2 (pA)"\n'
    )
    text = format_table(
        TIME / 1000, voltage, PULSE, voltage - 1, 2 * PULSE, header=header, separator="\t"
    )
    last_sweep = text_reader(text).sweeps[1]
    np.testing.assert_allclose([last_sweep.voltage, last_sweep.current], [voltage - 1, 2 * PULSE])


def test_read_builds_protocols_for_prepared_table(text_reader):
    recording = text_reader(
        "U;Cycle_Length;time\n0,1;400;1600\n0,3;300;0\n0,2;400;2399,5\n0,4;300;600\n"
    )
    assert [sweep.protocol for sweep in recording.sweeps] == [Pacing(400, 6), Pacing(300, 2)]
    assert recording.sweeps[0].time.tolist() == [1600, 2399.5]
    assert recording.sweeps[1].voltage.tolist() == [0.3, 0.4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,v\n", "no rows of numbers"),
        (bytes(range(256)) * 4, "not UTF-8 text"),
        ("t,v\n0,1.5\n1,about 2.5\n2,1.5\n", "'about 2.5' in row 2"),
        ("t,v\n0,1.5\nlater,2.5\n2,1.5\n", "'later' in row 2"),
        ("start,1.5\n1,2.5\n2.5,1.5\n", "'start' in row 1"),
        ("t,v\n0,1.5-\n1,2.5-\n2,1.5-\n", "'1.5-' in row 1"),
        ("t,v\n0,1.5\n,2.5\n,1.5\n3,0.5\n", "2 rows have a voltage but no time"),
        (format_table([*TIME, TIME[-1]], [*PULSE, 1], header="t,v\n"), "must increase"),
        ("t v1 v2\n0 1.5 2.5\n1 2.5\n2 1.5 2.5\n", "Row 2 .* 2 of 3 cells"),
        ("t,v\n0,1.5\n2,2.5\n1,1.5\n3,0.5\n", "must increase"),
        ("t,v\n0,1.5\n1,2.5,7\n2,1.5\n3,1.5\n", "extra cell"),
        ('t,v\n"1,000",1.5\n"1,000.5",2.5\n"1,001",1.5\n', "plain numbers"),
        ("cycle_length,time,u\n400,-1,0.5\n400,1,0.5\n", "too early"),
        ("cycle_length,time,u\n0,1,0.5\n0,2,0.5\n", "positive"),
        (format_table(TIME, PULSE, header="t (ms),I (pA)\n"), "voltage clamp"),
        (
            format_table(TIME, VOLTAGE_STEP, np.exp(-TIME), header="t (ms),V (mV),I (pA)\n"),
            "voltage clamp",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_read_rejects_invalid_text_with_one_line(text_reader, text, message):
    with pytest.raises(InputError, match=f"^cell.txt: .*{message}") as error:
        text_reader(text)
    assert "\n" not in str(error.value)


def test_read_rejects_conflicting_dt(text_reader, voltage):
    with pytest.raises(InputError, match=r"0\.5 ms apart, not the given 1"):
        text_reader(format_table(TIME, voltage, header="t (ms),v\n"), dt=1)


def test_from_arrays_converts_unit_and_finds_stimuli(voltage):
    recording = Recording.from_arrays([voltage / 1000] * 2, dt=0.5, current=PULSE, unit="V")
    np.testing.assert_allclose(recording.sweeps[1].voltage, voltage)
    assert (recording.unit, recording.sweeps[1].stimuli.tolist()) == ("mV", [48])


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Recording.from_arrays([1, 2]), "either dt"),
        (lambda: Recording.from_arrays(np.zeros((50, 2)), dt=1), "one row for each sweep"),
        (lambda: Recording.from_arrays([1, 2], dt=1, stimuli=[2, 1]), "must increase"),
        (lambda: Recording.from_arrays(["a", "b"], dt=1), "real numbers"),
        (lambda: Sweep([0, np.nan], [1, 2]), "time is NaN"),
        (lambda: Sweep([0, 1], np.ma.array([1, 2], mask=[0, 1])), "voltage is NaN"),
        (lambda: Sweep([0, 1], [1, 2, 3]), "2 times but 3"),
        (lambda: Sweep([], []), "no samples"),
    ],
)
def test_constructors_reject_invalid_arrays(construct, message):
    with pytest.raises(InputError, match=message):
        construct()
