"""Tables of APDs."""

import pytest

import cardiax as cx


@pytest.fixture
def write_table(tmp_path):
    def write_text(text):
        path = tmp_path / "apds.csv"
        path.write_text(text)
        return path

    return write_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cycle_length,apd90\n500,186\n", {90: {500: [186]}}),
        (
            "APD_75 (ms)\tBCL (s)\n186\t0.5\n107\t0.25\n115\t0.25\n",
            {75: {500: [186], 250: [107, 115]}},
        ),
        (
            "cell,CL,APD50,APD90\n1,600,,243\n1,450,180,221\n",
            {50: {450: [180]}, 90: {600: [243], 450: [221]}},
        ),
    ],
)
def test_read_durations_groups_apds_by_level_and_cycle_length(write_table, text, expected):
    assert {x.percent: x.apd for x in cx.read_durations(write_table(text))} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate,apd90\n2,186.5\n", "needs one column named cycle_length"),
        ("CL,APD\n500,186\n", "'APD' is not named after a percentage"),
        ("CL,APD90\n500,186\n,170\n400,160\n", "170 has no cycle length"),
        ("CL (mV),APD90\n500,186\n", "'CL' is in mV"),
        ("CL,APD90\n500,186\n500,187\n500,188\n", "one APD or those of two successive beats"),
    ],
)
def test_read_durations_rejects_unclear_table(write_table, text, message):
    with pytest.raises(cx.InputError, match=f"apds.csv: .*{message}"):
        cx.read_durations(write_table(text))


def test_read_refers_table_of_apds_to_read_durations(write_table):
    with pytest.raises(cx.InputError, match="table of APDs"):
        cx.read(write_table("cycle_length,apd90\n500,186\n400,170\n"))
