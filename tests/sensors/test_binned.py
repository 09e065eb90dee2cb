import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from cardiax import InputError
from cardiax.sensors import Binned, bin_spikes
from cardiax.sensors.binned import find_unique_rows


def test_bin_spikes_matches_histogram_for_every_input_format():
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 5000, 90)
    channels = rng.integers(3, size=90)
    onsets = [4999, 120, 130]
    edges = np.arange(0, 5001, 100)
    expected = np.histogram2d(times, channels, [edges, range(4)])[0] > 0
    trains = [times[channels == channel] for channel in range(3)]
    table = {"time": times, "channel": channels + 7}
    for spikes, expected_names in [
        (trains, (0, 1, 2)),
        (dict(zip("abc", trains, strict=True)), ("a", "b", "c")),
        (table, (7, 8, 9)),
        (pd.DataFrame(table), (7, 8, 9)),
        (pd.DataFrame(table).to_records(), (7, 8, 9)),
    ]:
        data = bin_spikes(spikes, onsets)
        assert_array_equal(data.activity.toarray(), expected)
        assert_array_equal(np.flatnonzero(data.stimulus), [1, 49])
        assert data.electrodes == expected_names

    coarse_data = bin_spikes(trains, onsets, bin_width=25).coarsened(100)
    assert_array_equal(coarse_data.activity.toarray(), expected)
    assert_array_equal(coarse_data.stimulus, data.stimulus)


def test_bin_spikes_applies_blank_and_duration():
    trains = [[9.9], [10], [14.9], [15], [], [31]]
    data = bin_spikes(trains, [10], bin_width=10, blank=(0, 5), duration=30)
    assert_array_equal(data.activity.nonzero(), [[0, 1], [0, 3]])
    assert data.activity.shape == (3, 6)


def test_bin_spikes_assigns_edge_times_to_later_bin():
    assert bin_spikes([[10]], [], bin_width=10).activity[1, 0]
    assert bin_spikes([[0.3]], [], bin_width=0.1).activity[3, 0]


def test_bin_spikes_does_not_overflow_at_256_spikes_per_bin():
    assert bin_spikes([np.zeros(256)], []).activity[0, 0]


def test_shifted_drops_unpaired_bins():
    data = Binned(np.eye(4), [0, 1, 0, 0], bin_width=50)
    memory = data.shifted(-50)
    prediction = data.shifted(50)
    assert len(memory) == len(prediction) == 3
    assert_array_equal(memory.activity.toarray()[memory.stimulus], [[0, 0, 1, 0]])
    assert_array_equal(prediction.activity.toarray()[prediction.stimulus], [[1, 0, 0, 0]])


def test_binned_does_not_modify_sparse_input():
    matrix = sparse.csr_matrix(([1, 0, 1], [0, 1, 2], [0, 2, 3]))
    data = Binned(matrix, matrix[:, 2], electrodes="abc")
    assert (matrix.nnz, data.activity.nnz) == (3, 2)
    assert_array_equal(data.subset(["c", "a"]).activity.toarray(), [[0, 1], [1, 0]])


def test_find_unique_rows_matches_numpy_for_200_columns():
    rows = np.random.default_rng(0).random((3000, 200)) < 0.005
    unique_rows, inverse_index = find_unique_rows(sparse.csr_array(rows))
    assert unique_rows.shape[0] == len(np.unique(rows, axis=0))
    assert_array_equal(unique_rows.toarray()[inverse_index], rows)


@pytest.mark.parametrize(
    ("build_data", "message"),
    [
        (lambda: Binned([[2], [0]], [0, 1]), "holds 2"),
        (lambda: Binned(sparse.coo_array(([1, 1], ([0, 0], [0, 0]))), [1]), "holds 2"),
        (lambda: Binned([[np.nan], [0]], [0, 1]), "holds nan"),
        (lambda: Binned([[1], [0]], [-1, 1]), "stimulus > 0"),
        (lambda: Binned([[1], [0]], [0, 1, 0]), "3 bins.*2 bins"),
        (lambda: Binned(np.ones((2, 3)), [0, 1, 0]), "Transpose"),
        (lambda: Binned([0, 1], [0, 1]), "column for each"),
        (lambda: Binned([[1.5, 3], [2]], [0, 1]), "bin_spikes"),
        (lambda: Binned([[1], [0]], [0, 1]).shifted(1), "whole number of 100 ms"),
        (lambda: Binned([[1], [0]], [0, 1]).shifted(-200), "no bins"),
        (lambda: Binned([[1], [0]], [0, 1]).subset([1]), "no electrode 1"),
        (lambda: Binned([[1], [0]], [0, 1])[::2], "consecutive"),
    ],
)
def test_binned_rejects_invalid_input(build_data, message):
    with pytest.raises(InputError, match=message):
        build_data()


@pytest.mark.parametrize(
    ("spikes", "message"),
    [
        ([[-1]], "from 0 ms"),
        ([[np.nan]], "finite"),
        ([[1.7e12]], "limit"),
        (np.ones((5, 2)), "ambiguous"),
        (pd.DataFrame({"t": [1]}), "time and channel"),
        ({"time": [1, 2], "channel": [1, None]}, "needs a channel"),
    ],
)
def test_bin_spikes_rejects_invalid_input(spikes, message):
    with pytest.raises(InputError, match=message):
        bin_spikes(spikes, [])
