import io

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from cardiax import InputError
from cardiax.recordings.formats.limits import MAX_FILE_BYTES
from cardiax.sensors import bin_spikes


def assert_expected_spikes(spikes, electrodes):
    """The first electrode fires at 12.5 ms, and the second at 1234.5 ms."""
    data = bin_spikes(spikes, [], bin_width=0.5)
    assert_array_equal(data.activity.nonzero(), [[25, 2469], [0, 1]])
    assert data.electrodes == electrodes


@pytest.mark.parametrize(
    "text",
    [
        "TIME,CHANNEL\n12.5,A1\n1234.5,B2\n",
        "time, channel\n12.5, A1\n1234.5, B2 \n",
        "Electrode,Time (s)\nB2,1.2345\nA1,0.0125\n,\n",
        "spike_time_us,channel_id\n12500,A1\n1234500,B2\n",
        'time,channel\n12.5,A1\n"1,234.5",B2\n',
        "time,channel\ns,\n0.0125,A1\n1.2345,B2\n",
    ],
)
def test_bin_spikes_accepts_table_as_frame_or_file(text, tmp_path):
    path = tmp_path / "spikes.csv"
    path.write_text(text)
    assert_expected_spikes(pd.read_csv(io.StringIO(text)), ("A1", "B2"))
    assert_expected_spikes(path, ("A1", "B2"))


@pytest.mark.parametrize(
    ("text", "encoding", "electrodes"),
    [
        ("time;channel\r\n12,500;2\r\n1.234,5;10\r\n", "utf-8-sig", (2, 10)),
        ("Time [µs]\tChannel\n12500\t2.0\n1234500\t10.0\n", "utf-16", (2, 10)),
        ("Spike times by channel\n\ntime,channel,\n12.5,2,\n\n1234.5,10,\n", "ascii", (2, 10)),
        ("# Time (ms) Channel\r 12.5   2\r# gap\r1234.5  10\r", "ascii", (2, 10)),
        ("channel,time\nNA,12.5\né,1234.5\nTotal,1247\n", "windows-1252", ("NA", "é")),
        ("time,channel\n12.5,01\n1234.5,1\n", "ascii", ("01", "1")),
    ],
)
def test_bin_spikes_reads_files_as_spreadsheets_save_them(text, encoding, electrodes, tmp_path):
    path = tmp_path / "spikes.txt"
    path.write_bytes(text.encode(encoding))
    assert_expected_spikes(str(path), electrodes)


def test_bin_spikes_accepts_mapping_with_uppercase_labels():
    assert_expected_spikes({"TIME": [12.5, 1234.5], "Channel": [3, 4], "rate": 1e4}, (3, 4))
    assert_expected_spikes({"T": [12.5], "U": [1234.5]}, ("T", "U"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("12.5,1\n", "no header"),
        ("time,channel\n1,1\n#DIV/0!,2\n", "row 3 is '#DIV/0!'"),
        ("time,channel\n1,1\n2,\n", "row 3 has only one"),
        ("time,channel\n12,5,1\n", "Row 2 has more cells"),
        ('time,channel\n"1,234",1\n', "decimal mark or a thousands separator"),
        ("time,Time,channel\n1,2,3\n", "2 time columns"),
        ("time (mV),channel\n1,1\n", "Unknown time unit 'mV'"),
    ],
)
def test_bin_spikes_rejects_invalid_file(text, message, tmp_path):
    path = tmp_path / "spikes.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=f"spikes.csv: .*{message}"):
        bin_spikes(path, [])


def test_bin_spikes_rejects_missing_or_oversized_file(tmp_path):
    path = tmp_path / "spikes.csv"
    with pytest.raises(InputError, match="No such file"):
        bin_spikes(path, [])
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over 1 GB"):
        bin_spikes(path, [])
