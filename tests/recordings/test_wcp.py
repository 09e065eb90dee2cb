"""WinWCP files that the tests write, and a real one compared with Myokit's reader."""

import struct

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.formats.wcp import load_wcp
from cardiax.recordings.read import read

VOLTAGE = np.interp(np.arange(512), [50, 52, 200, 280], [-85, 35, 5, -85])
CURRENT = 200.0 * (abs(np.arange(512) - 49) < 2)


def write_wcp(path, ranges=(10,), intervals=(5e-4,), order=(0, 1), status=b"ACCEPTED", **fields):
    """Write a record for each range in V and interval in s. `fields` override the header's."""
    header = {"VER": 9, "RTIME": "03/02/2024 10:00:00", "NBH": 1024, "ADCMAX": 32767, "NC": 2}
    header |= {"NBA": 2, "NBD": 4, "NR": len(ranges), "DT": intervals[0]}
    for index, (name, unit, gain) in enumerate([("Vm", "mV", 0.01), ("Im", "pA", 0.001)]):
        values = {"YN": name, "YU": unit, "YG": gain, "YO": order[index], "YZ": 0, "YR": 0}
        header |= {f"{key}{index}": value for key, value in values.items()}
    header |= fields
    text = "".join(f"{key}={value}\r\n" for key, value in header.items())
    content = text.encode("cp1252").ljust(header["NBH"], b"\0")
    for volts, interval in zip(ranges, intervals, strict=True):
        analysis = struct.pack("<8s4s5f", status, b"TEST", 1, 0, interval, volts, volts / 2)
        counts = np.empty((VOLTAGE.size, 2), "<i2")
        counts[:, order] = np.round(np.c_[0.01 * VOLTAGE, 0.002 * CURRENT] * 32767 / volts)
        content += analysis.ljust(512 * header["NBA"], b"\0") + counts.tobytes()
    path.write_bytes(content)
    return path


def assert_signals_match(sweeps):
    np.testing.assert_allclose([sweep.voltage for sweep in sweeps], [VOLTAGE] * 2, atol=0.02)
    np.testing.assert_allclose([sweep.current for sweep in sweeps], [CURRENT] * 2, atol=0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.wcp"


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_each_record_has_its_own_range_and_interval(path, order):
    sweeps = read(write_wcp(path, (10, 2.5), (5e-4, 1.25e-5), order)).sweeps
    assert_signals_match(sweeps)
    assert [sweep.dt for sweep in sweeps] == [0.5, 0.0125]


@pytest.mark.parametrize(
    "fields",
    [
        {"RTIME": "2/23/2024 1:00:00 PM"},
        {"RTIME": "03.02.2024 10:00:00"},
        {"ID": "1 µM drug, NC=7, pH=7.4"},
        {"VER": "9,0", "YG0": "0,01"},
        {"NBH": 2048, "NBA": 4},
    ],
)
def test_header_variants_are_read(path, fields):
    assert_signals_match(read(write_wcp(path, (10, 10), (5e-4, 5e-4), **fields)).sweeps)


def test_micro_sign_is_kept(path):
    assert read(write_wcp(path, YU1="µA")).sweeps[0].current.max() == pytest.approx(2e8, 1e-3)


def test_rejected_record_is_kept_with_a_note(path):
    assert "rejected" in read(write_wcp(path, status=b"REJECTED")).notes[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"VER": 6.4}, "version 6.4"), ({"NR": 2}, "truncated"), ({"NBD": 10**6}, "over the limit")],
)
def test_unreadable_file_is_refused_with_its_cause(path, fields, message):
    with pytest.raises(InputError, match=message):
        read(write_wcp(path, **fields))


def test_real_file_matches_myokit(recordings):
    path = recordings / "neuron/wcp-file.wcp"
    expected = pytest.importorskip("myokit.formats.wcp").WcpFile(path)
    actual = [[channel.values for channel in block.channels] for block in load_wcp(path)]
    np.testing.assert_allclose(actual, list(expected), rtol=1e-6)
