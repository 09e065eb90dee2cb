"""Real recordings compared with the values that their sources document."""

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.recordings.beats import find_beats
from cardiax.recordings.read import read

READER_MODULES = {"abf": "pyabf", "nwb": "pynwb"}


@pytest.fixture
def recording_reader(recordings):
    def read_by_name(name, **options):
        pytest.importorskip(READER_MODULES.get(name.rpartition(".")[2], "numpy"))
        return read(next(recordings.rglob(name)), **options)

    return read_by_name


@pytest.mark.parametrize(
    ("name", "dt", "beat_counts", "cycle_length"),
    [
        ("control_rec2_025Hz.txt", 1, [12], 4000),
        ("control_rec2_05Hz.txt", 1, [16], 2000),
        ("control_rec2_1Hz.txt", 1, [16], 1000),
        ("control_rec2_1Hz.mat", 0.025, [16], 1000),
        ("AP_125ms.txt", 1, [32], 125),
        ("AP_300ms.txt", 1, [14], 300),
        ("pre-drug_paced.csv", 0.1, [1], None),
        ("post-drug_paced.csv", 0.1, [1], None),
        ("pre-drug_spont.csv", 0.1, [1], None),
        ("Well10Recording19.csv", 0.1, [1], None),
        ("Drug1_Well01.csv", 0.1, [1], None),
        ("19114001.abf", 0.05, [103], None),
        ("File_axon_5.abf", 0.05, [0, 0, 0, 0, 0, 0, 2, 2, 3], None),
        ("171116sh_0018.abf", 0.05, [0] * 6 + [2, 3, 6, 8, 10, 12, 12, 14, 16, 16, 18], None),
        ("171116sh_0016.abf", 0.05, [0] * 7 + [1, 2, 3, 4], None),
        ("17o05027_ic_ramp.abf", 0.05, [6, 9], None),
        ("190619B_0003.abf", 0.1, [0, 0, 0, 0, 3, 6, 8, 12, 13, 16], None),
        ("File_axon_3.abf", 0.05, [4, 6, 7, 14, 13], None),
        # A fixed threshold would also count a one-sample glitch at 346 ms in three of these sweeps.
        ("99111002.nwb", 0.1, [0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 11, 8, 12, 22, 29], None),
        ("zero_ISI*.csv", 0.1, [3], None),
    ],
)
def test_find_beats_matches_documented_counts_and_cycle_length(
    recording_reader, name, dt, beat_counts, cycle_length
):
    recording = recording_reader(name)
    beats_by_sweep = [find_beats(sweep) for sweep in recording.sweeps]
    assert (recording.dt, [beats.upstrokes.size for beats in beats_by_sweep]) == (dt, beat_counts)
    first = beats_by_sweep[0]
    assert first.spiking or first.cycle_length == pytest.approx(cycle_length, abs=0.1)
    assert cycle_length is None or first.irregularity is None


@pytest.mark.parametrize(
    ("cycle_length", "odd_apd", "even_apd"),
    [(500, 186.2, 186.2), (240, 146.5, 146.6), (160, 107.1, 114.7), (120, 77.5, 83.3)],
)
def test_find_beats_matches_endocardial_apds(recording_reader, cycle_length, odd_apd, even_apd):
    sweep = recording_reader(f"ap{cycle_length}b.dat", dt=1).sweeps[0]
    beats = find_beats(sweep)
    apd = beats.biomarkers(threshold=sweep.voltage.min() + np.ptp(sweep.voltage) / 4).apd[:10]
    assert [apd[::2].mean(), apd[1::2].mean()] == pytest.approx([odd_apd, even_apd], abs=0.7)
    assert (beats.cycle_length, beats.irregularity) == (pytest.approx(cycle_length, abs=0.1), None)


def test_read_loads_files_without_time_column(recording_reader):
    assert (
        3 < find_beats(recording_reader("zebrafish_onecl.txt", dt=1).sweeps[0]).upstrokes.item() < 4
    )
    sweeps = recording_reader("Objective_Cell_1.dat", dt=0.1).sweeps
    assert [find_beats(sweep).upstrokes.size for sweep in sweeps] == [1] * 8


@pytest.mark.parametrize(
    ("name", "levels", "start", "stop"),
    [
        ("File_axon_5.abf", np.arange(-100, 301, 50), 215.6, 715.6),
        ("190619B_0003.abf", np.arange(-120, 421, 60), 1047.8, 2047.8),
        ("99111002.nwb", np.arange(-2000, 1001, 200), 31.2, 431.2),
    ],
)
def test_read_reconstructs_current_steps(recording_reader, name, levels, start, stop):
    for sweep, level in zip(recording_reader(name).sweeps, levels, strict=True):
        is_during_step = (sweep.time > start - 0.01) & (sweep.time < stop - 0.01)
        np.testing.assert_allclose(sweep.current, np.where(is_during_step, level, 0), atol=0.01)


def test_stimuli_are_inferred_from_current_and_from_artifacts(recording_reader):
    sweep = recording_reader("pre-drug_paced.csv").sweeps[0]
    assert (sweep.stimuli.item(), sweep.current.max()) == pytest.approx((149.3, 18.8), abs=0.15)
    stimuli = find_beats(recording_reader("control_rec2_1Hz.txt").sweeps[0]).stimuli
    np.testing.assert_allclose(stimuli, 11_649 + 1000 * np.arange(16), atol=1.01)


@pytest.mark.parametrize("name", ["18702001-step.abf", "18702001-step.atf", "wcp-file.wcp"])
def test_read_rejects_voltage_clamp_as_current_clamp(recording_reader, name):
    with pytest.raises(InputError, match=r"voltage clamp.*--column"):
        recording_reader(name, clamp="current")


@pytest.mark.parametrize("name", ["File_axon_5.abf", "*.wcp", "*.nwb", "*.mat", "Objective*"])
def test_read_rejects_truncated_files(recordings, tmp_path, name):
    source = next(recordings.rglob(name))
    pytest.importorskip(READER_MODULES.get(source.suffix[1:], "numpy"))
    content = source.read_bytes()
    (tmp_path / source.name).write_bytes(content[: int(0.7 * len(content))])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / source.name)
