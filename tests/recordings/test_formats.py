"""Binary formats and `cardiax inspect`, on files that the tests write."""

import datetime
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import savemat

from cardiax.cli import main
from cardiax.errors import InputError
from cardiax.recordings.read import read

TIME = np.arange(0, 1024, 0.5)


@pytest.fixture
def voltage(beat_train):
    return beat_train(TIME, [50.2, 450.2, 850.2])


@pytest.mark.parametrize(
    ("name", "write_file"),
    [
        ("a.npy", lambda path, trace: np.save(path, [TIME, trace])),
        ("a.npy", lambda path, trace: np.save(path, np.column_stack([TIME / 1000, trace]))),
        (
            "a.npy",
            lambda path, trace: np.save(path, np.rec.fromarrays([trace, TIME], names="vm,t_ms")),
        ),
        ("a.npz", lambda path, trace: np.savez(path, voltage=trace, time=TIME, note="cell 3")),
        ("a.npz", lambda path, trace: np.savez(path, trace=trace, dt=0.0005)),
        ("a.mat", lambda path, trace: savemat(path, {"cell": {"V": trace, "fs": 2000}})),
    ],
)
def test_read_loads_numpy_and_mat_arrays(tmp_path, voltage, name, write_file):
    write_file(tmp_path / name, voltage)
    recording = read(tmp_path / name)
    np.testing.assert_allclose([recording.time, recording.voltage], [TIME, voltage])


def test_read_rejects_pickles(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"v": 1}]))
    with pytest.raises(InputError, match="allow_pickle"):
        read(tmp_path / "a.npy")


def test_read_loads_labchart_mat_with_two_channels_and_blocks(tmp_path, voltage):
    trigger = np.where(TIME[::2] % 400 == 48, 5.0, 0.0)
    segments = [voltage / 1000, trigger, voltage / 1000 - 0.001, trigger]
    ends = np.cumsum([segment.size for segment in segments])
    export = {
        "data": np.concatenate(segments),
        "datastart": np.append(1, ends[:-1] + 1).reshape(2, 2).T,
        "dataend": ends.reshape(2, 2).T,
        "samplerate": [[2000, 2000], [1000, 1000]],
        "titles": ["Channel 1", "Trigger  "],
        "unittext": ["V"],
        "unittextmap": np.ones((2, 2)),
    }
    savemat(tmp_path / "a.mat", export)
    sweeps = read(tmp_path / "a.mat").sweeps
    np.testing.assert_allclose([sweep.voltage for sweep in sweeps], [voltage, voltage - 1])
    np.testing.assert_allclose(sweeps[1].stimuli, [48, 448, 848], atol=0.5)


def test_read_loads_abf(tmp_path, voltage):
    writer = pytest.importorskip("pyabf.abfWriter")
    writer.writeABF1(np.array([voltage, voltage - 1]), str(tmp_path / "a.abf"), 2000, "mV")
    recording = read(tmp_path / "a.abf")
    np.testing.assert_allclose(recording.sweeps[1].voltage, voltage - 1, atol=0.05)
    assert (recording.dt, recording.unit) == (0.5, "mV")


def test_read_loads_wcp(tmp_path, voltage):
    fields = "VER=8 NC=1 NR=2 NBA=2 NBD=8 ADCMAX=32767 YN0=Vm YU0=mV YO0=0 YG0=0.05"
    header = "\r\n".join([*fields.split(), ""]).encode().ljust(1024, b"\0")
    record = struct.pack("<8s4s11f", b"ACCEPTED", b"TEST", 1, 0, 0.0005, *[10] * 8).ljust(1024)
    counts = np.round(voltage * 0.05 / 10 * 32767).astype("<i2")
    (tmp_path / "a.wcp").write_bytes(header + 2 * (record + counts.tobytes()))
    recording = read(tmp_path / "a.wcp")
    np.testing.assert_allclose(recording.sweeps[1].voltage, voltage, atol=0.01)
    assert recording.dt == 0.5


@pytest.mark.parametrize("clamp", ["Current", "Voltage"])
def test_read_loads_nwb_current_clamp_and_voltage_clamp(tmp_path, voltage, clamp):
    pynwb = pytest.importorskip("pynwb")
    nwb = pynwb.NWBFile("test", "test", datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC))
    device = nwb.create_device(name="amplifier")
    electrode = nwb.create_icephys_electrode(name="pipette", description="", device=device)
    for sweep_number in (10, 2):
        metadata = {
            "electrode": electrode,
            "gain": 1.0,
            "rate": 2e3,
            "sweep_number": np.uint64(sweep_number),
        }
        response_class = getattr(pynwb.icephys, f"{clamp}ClampSeries")
        stimulus_class = getattr(pynwb.icephys, f"{clamp}ClampStimulusSeries")
        response = voltage + sweep_number
        stimulus = np.full(TIME.size, float(sweep_number))
        nwb.add_acquisition(
            response_class(name=f"r{sweep_number}", data=response, conversion=1e-3, **metadata)
        )
        nwb.add_stimulus(
            stimulus_class(name=f"s{sweep_number}", data=stimulus, conversion=1e-9, **metadata)
        )
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as io:
        io.write(nwb)
    if clamp == "Voltage":
        with pytest.raises(InputError, match="voltage clamp"):
            read(tmp_path / "a.nwb", clamp="current")
        assert read(tmp_path / "a.nwb").sweeps[0].clamp == "voltage"
    else:
        sweeps = read(tmp_path / "a.nwb").sweeps
        np.testing.assert_allclose([sweep.voltage for sweep in sweeps], [voltage + 2, voltage + 10])
        np.testing.assert_allclose([sweep.current[0] for sweep in sweeps], [2000, 10_000])


def test_read_names_install_command_for_missing_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    (tmp_path / "a.nwb").write_bytes(b"x")
    with pytest.raises(InputError, match=r'pynwb.*pip install "\.\[all\]"'):
        read(tmp_path / "a.nwb")


@pytest.mark.parametrize("suffix", ["abf", "atf", "csv", "mat", "npy", "npz", "nwb", "wcp"])
@pytest.mark.parametrize("byte_count", [0, 3, 5000])
def test_inspect_prints_one_error_line_for_random_bytes(tmp_path, suffix, byte_count):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(np.random.default_rng(0).bytes(byte_count))
    result = CliRunner().invoke(main, ["inspect", str(path)])
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)


def test_inspect_reports_beats_notes_and_block(tmp_path, voltage):
    path = tmp_path / "a.txt"
    np.savetxt(path, voltage)
    result = CliRunner().invoke(main, ["inspect", str(path), "--dt", "0.5", "--json"])
    expected = {"beats": 3, "cycle_length": 400, "apd90": pytest.approx([200, 200], abs=0.05)}
    assert json.loads(result.stdout) == {"dt": 0.5, "unit": "mV", "sweeps": [expected]}
    assert "--unit" in result.stderr
    result = CliRunner().invoke(
        main, ["inspect", str(path), "--dt", "0.5", "--cycle-length", "200"]
    )
    assert "2:1 block" in result.stdout


def test_inspect_does_not_import_jax(tmp_path, voltage):
    path = tmp_path / "a.txt"
    np.savetxt(path, voltage)
    script = (
        "import sys; from cardiax.cli import main; main(standalone_mode=False);"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "inspect", path, "--dt", "1"], check=True)
