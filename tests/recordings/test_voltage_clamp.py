"""Voltage clamp in tables, arrays and Myokit logs. ABF and NWB are tested with their formats."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import savemat

import cardiax as cx
from cardiax.cli import main
from cardiax.errors import InputError
from cardiax.recordings.beats import find_beats

TIME = np.arange(400) / 2
IS_STEP = (TIME >= 50) & (TIME < 150)
COMMANDS = np.where(IS_STEP, [[-40.0], [0.0], [40.0]], -80.0)
NOISE = np.random.default_rng(0).normal(size=COMMANDS.shape)
CURRENTS = 5 * (COMMANDS + 70) * (1 - np.exp(-TIME / 60)) + NOISE
COMMAND = COMMANDS[1]
CURRENT = CURRENTS[1]


@pytest.fixture
def write_table(tmp_path):
    def write_columns(header, *columns):
        path = tmp_path / "cell.csv"
        np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")
        return path

    return write_columns


def assert_sweeps_equal(recording, commands, currents):
    assert (recording.unit, recording.current_unit) == ("mV", "pA")
    expected = zip(recording.sweeps, np.atleast_2d(commands), np.atleast_2d(currents), strict=True)
    for sweep, command, current in expected:
        assert (sweep.clamp, sweep.stimuli) == ("voltage", None)
        np.testing.assert_allclose(sweep.time, TIME, atol=1e-6)
        np.testing.assert_allclose(sweep.voltage, command, atol=1e-4)
        np.testing.assert_allclose(sweep.current, current, atol=1e-3)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("t (ms),V (mV),I (pA)", [TIME, COMMAND, CURRENT]),
        ("Time (s),Im (nA),Vm (V)", [TIME / 1e3, CURRENT / 1e3, COMMAND / 1e3]),
        ("time,voltage,current", [TIME, COMMAND, CURRENT / 1e3]),
        ("time,voltage,current", [TIME / 1e3, COMMAND / 1e3, CURRENT / 1e12]),
        ("t,Vm,Vcmd,INa", [TIME, COMMAND + NOISE[0], COMMAND, CURRENT]),
        ("engine.time,ikr.IKr,ikr.a,membrane.V", [TIME, CURRENT, np.sin(TIME), COMMAND]),
        ("Zeit,Spannung,Strom", [TIME, COMMAND, CURRENT]),
        ("", [TIME, CURRENT, COMMAND]),
    ],
)
def test_table_gives_millivolts_and_picoamperes(write_table, header, columns):
    assert_sweeps_equal(cx.read(write_table(header, *columns), clamp="voltage"), COMMAND, CURRENT)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("t,V1,V2,V3,I1,I2,I3", [TIME, *COMMANDS, *CURRENTS]),
        ("t,V3,V2,V1,I1,I2,I3", [TIME, *COMMANDS[::-1], *CURRENTS]),
        ("", [TIME, *np.stack([COMMANDS, CURRENTS], axis=1).reshape(6, -1)]),
        (
            "sweep,t,V,I",
            [np.repeat([1, 2, 3], 400), np.tile(TIME, 3), COMMANDS.flat, CURRENTS.flat],
        ),
    ],
    ids=["by kind", "by name", "alternating", "long"],
)
def test_each_sweep_of_a_table_has_its_own_command(write_table, header, columns):
    assert_sweeps_equal(cx.read(write_table(header, *columns), clamp="voltage"), COMMANDS, CURRENTS)


def test_repeats_share_one_command(write_table):
    recording = cx.read(write_table("t,V,I1,I2,I3", TIME, COMMAND, *CURRENTS), clamp="voltage")
    assert_sweeps_equal(recording, [COMMAND] * 3, CURRENTS)
    recording = cx.Recording.from_arrays(COMMAND, time=TIME, current=CURRENTS, clamp="voltage")
    assert_sweeps_equal(recording, [COMMAND] * 3, CURRENTS)


def test_mat_matrices_are_sweeps(tmp_path):
    savemat(tmp_path / "a.mat", {"fs": 2000, "I": CURRENTS.T, "V": COMMANDS.T})
    recording = cx.read(tmp_path / "a.mat", clamp="voltage", sweep=[2, 0])
    assert_sweeps_equal(recording, COMMANDS[[2, 0]], CURRENTS[[2, 0]])


def test_atf_signals_are_paired_within_each_sweep(tmp_path):
    header = [
        "ATF\t1.0",
        "1\t7",
        '"Signals="' + '\t"IN 0"\t"IN 1"' * 3,
        '"Time (s)"' + "".join(f'\t"Trace #{n} (pA)"\t"Trace #{n} (mV)"' for n in (1, 2, 3)),
    ]
    table = np.column_stack([TIME / 1e3, *np.stack([CURRENTS, COMMANDS], axis=1).reshape(6, -1)])
    np.savetxt(tmp_path / "a.atf", table, delimiter="\t", header="\n".join(header), comments="")
    assert_sweeps_equal(cx.read(tmp_path / "a.atf", clamp="voltage"), COMMANDS, CURRENTS)


@pytest.mark.parametrize("suffix", ["zip", "csv"])
def test_myokit_log_is_read(tmp_path, suffix):
    myokit = pytest.importorskip("myokit")
    columns = {"engine.time": TIME, "membrane.V": COMMAND, "ikr.IKr": CURRENT / 1000}
    log = myokit.DataLog(time="engine.time")
    log.update(columns)
    path = tmp_path / f"log.{suffix}"
    (log.save if suffix == "zip" else log.save_csv)(path)
    recording = cx.read(path, clamp="voltage")
    assert_sweeps_equal(recording, COMMAND, CURRENT)
    assert any("taken to be in nA" in note for note in recording.notes)


def test_qualified_name_has_no_unit_in_current_clamp(write_table, beat_train):
    voltage = beat_train(TIME, [50], apd90=100)
    path = write_table("engine.time,ito.s,membrane.V", TIME, TIME / 200, voltage)
    np.testing.assert_allclose(cx.read(path).voltage, voltage)
    path = write_table("Time.s,Voltage.V", TIME / 1e3, voltage / 1e3)
    assert cx.read(path).notes == ()


def test_myokit_metadata_gives_the_units(tmp_path):
    myokit = pytest.importorskip("myokit")
    log = myokit.DataLog(time="a")
    log.meta["model"] = "test"
    for name, values, unit in [("a", TIME / 1e3, "s"), ("b", COMMAND, "mV"), ("c", CURRENT, "A/F")]:
        log[name] = values
        log.cmeta[name]["unit"] = str(myokit.parse_unit(unit))
    log.save(tmp_path / "a.zip")
    recording = cx.read(tmp_path / "a.zip", clamp="voltage")
    assert (recording.dt, recording.current_unit, recording.notes) == (0.5, "pA/pF", ())
    np.testing.assert_array_equal(recording.current, CURRENT)


@pytest.mark.parametrize("clamp", ["current", "voltage"])
def test_current_unit_overrides_the_file(write_table, clamp):
    path = write_table("t (ms),V (mV),I (pA)", TIME, COMMAND, CURRENT)
    recording = cx.read(path, clamp=clamp, column="V", current_unit="nA")
    np.testing.assert_allclose(recording.current, 1000 * CURRENT)


def test_small_noisy_current_is_in_picoamperes(write_table):
    recording = cx.read(write_table("t,V,I", TIME, COMMAND, NOISE[0]), clamp="voltage")
    np.testing.assert_allclose(recording.current, NOISE[0])


def test_step_within_missing_samples_keeps_its_time(write_table):
    is_blanked = (TIME >= 49) & (TIME < 55)
    current = np.where(is_blanked, np.nan, CURRENT)
    path = write_table("t (ms),V (V),I (pA)", TIME, COMMAND / 1e3, current)
    sweep = cx.read(path, clamp="voltage").sweeps[0]
    np.testing.assert_array_equal(sweep.time, TIME[~is_blanked])
    np.testing.assert_allclose(sweep.current, CURRENT[~is_blanked])
    np.testing.assert_allclose(sweep.command, [TIME, COMMAND])


def test_window_keeps_the_command_before_it(write_table):
    path = write_table("t,V,I", TIME, COMMAND, CURRENT)
    sweep = cx.read(path, clamp="voltage", window=(100, 175)).sweeps[0]
    np.testing.assert_array_equal(sweep.time, TIME[200:350])
    np.testing.assert_allclose(sweep.current, CURRENT[200:350])
    np.testing.assert_array_equal(sweep.command, [TIME[:350], COMMAND[:350]])


def test_current_without_a_command_is_read_but_cannot_clamp_a_model(write_table):
    recording = cx.read(write_table("t,I", TIME, CURRENT), clamp="voltage", window=(0, 100))
    np.testing.assert_allclose(recording.current, CURRENT[:200])
    assert "no voltage command" in recording.notes[-1]
    with pytest.raises(InputError, match="no voltage command"):
        _ = recording.sweeps[0].command


def test_clipping_is_reported_only_for_a_noisy_current(write_table):
    for current, is_clipped in [(CURRENT, False), (CURRENT.clip(-20), True), (COMMAND, False)]:
        notes = cx.read(write_table("t,V,I", TIME, COMMAND, current), clamp="voltage").notes
        assert any("clipped" in note for note in notes) == is_clipped


def test_action_potential_clamp_is_not_taken_for_current_clamp(write_table, beat_train):
    command = np.round(beat_train(TIME, [100], apd90=50), 3) - 20 * (TIME < 20)
    with pytest.raises(InputError, match="--clamp voltage"):
        cx.read(write_table("time,voltage,current", TIME, command, CURRENT))


@pytest.mark.parametrize(
    ("header", "columns", "options", "message"),
    [
        ("t,V", [COMMAND], {}, "no recorded current"),
        ("t,V,IKr,INa", [COMMAND, CURRENT, CURRENT], {}, "could be the current"),
        ("t,Vm,Vpip (mV),I", [COMMAND, COMMAND, CURRENT], {}, "could be the command"),
        ("t,V1,V2,I1,I2,I3", [*COMMANDS[:2], *CURRENTS], {}, "No one voltage"),
        ("t,V (V),I", [COMMAND, CURRENT], {}, "no membrane potential"),
        ("t,V,I (a.u.)", [COMMAND, CURRENT], {}, "--current-unit"),
        ("t,V,I", [COMMAND, CURRENT], {"cycle_length": 500}, "does not apply"),
        ("t,V,I", [COMMAND, CURRENT], {"current_unit": "mV"}, "Unknown current unit"),
        ("t,V,I", [COMMAND, CURRENT], {"clamp": "volts"}, "Unknown clamp"),
    ],
)
def test_unsuitable_table_is_refused(write_table, header, columns, options, message):
    with pytest.raises(InputError, match=message):
        cx.read(write_table(header, TIME, *columns), **{"clamp": "voltage"} | options)


def test_from_arrays_requires_the_current():
    with pytest.raises(InputError, match="requires current"):
        cx.Recording.from_arrays(COMMAND, dt=0.5, clamp="voltage")


def test_beats_of_a_voltage_clamp_are_refused():
    recording = cx.Recording.from_arrays(COMMAND, dt=0.5, current=CURRENT, clamp="voltage")
    with pytest.raises(InputError, match="voltage clamp"):
        cx.biomarkers(recording)
    with pytest.raises(InputError, match="voltage clamp"):
        find_beats(recording.sweeps[0])


def test_inspect_shows_the_steps_of_a_noisy_command(write_table):
    path = write_table("t,V,I", TIME, COMMAND + 0.01 * NOISE[0], CURRENT)
    arguments = ["inspect", str(path), "--clamp", "voltage"]
    assert "0 from 50 ms, -80 from 150 ms" in CliRunner().invoke(main, arguments).stdout
    (summary,) = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["sweeps"]
    segments = pd.DataFrame(summary["segments"])
    assert segments.to_numpy().tolist() == [[0, -80, -80], [50, 0, 0], [150, -80, -80]]
    assert summary["noise"] == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("name", ["sine-cell-1", "sine-cell-5", "ap-cell-1", "ap-cell-5"])
def test_real_myokit_logs_are_in_nanoamperes(recordings, name):
    pytest.importorskip("myokit")
    path = recordings / "voltage_clamp" / f"{name}.zip"
    with zipfile.ZipFile(path) as archive:
        time, voltage, current = np.frombuffer(archive.read("data.bin"), "<f8").reshape(3, -1)
    sweep = cx.read(path, clamp="voltage").sweeps[0]
    np.testing.assert_array_equal([sweep.time, sweep.voltage], [time, voltage])
    np.testing.assert_array_equal(sweep.current, 1000 * current)
    with pytest.raises(InputError, match="--clamp voltage"):
        cx.read(path)


def test_real_atf_has_the_current_of_its_abf(recordings):
    atf = cx.read(recordings / "neuron/18702001-step.atf", clamp="voltage")
    abf = cx.read(recordings / "neuron/18702001-step.abf")
    for actual, expected in zip(atf.sweeps, abf.sweeps, strict=True):
        np.testing.assert_allclose(actual.current, expected.current, atol=1e-3)


def test_real_wcp_matches_myokit(recordings):
    wcp = pytest.importorskip("myokit.formats.wcp")
    path = recordings / "neuron/wcp-file.wcp"
    expected = wcp.WcpFile(path)
    sweeps = cx.read(path, clamp="voltage").sweeps
    assert len(sweeps) == expected.record_count()
    for index, sweep in enumerate(sweeps):
        np.testing.assert_allclose(sweep.current, expected.values(index, 0), rtol=1e-4)
        np.testing.assert_allclose(sweep.voltage, expected.values(index, 1), rtol=1e-4)
