import os
import sys

import pytest

import cardiax as cx
from cardiax.cohort import store
from cardiax.cohort.discovery import find_cells


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("1")


def find_file_names(directory, pattern=None):
    cells = find_cells(directory, pattern).cells
    return {name: [path.name for path in paths] for name, paths in cells.items()}


def test_find_cells_skips_non_recordings_and_earlier_output(tmp_path):
    documents = {"README", "lab notes.txt", "priors.toml", "b/photo.JPG", "b/cell_notes.txt"}
    hidden = (".DS_Store", "b/._2.abf", "__MACOSX/b/2.abf", "~$b.csv")
    fit_output = ("b/posterior.nc", "b/summary.csv", "single/posterior.nc", "single/summary.csv")
    recordings = ("b/10.abf", "b/2.abf", "isi_log.csv", "x/y/z.csv")
    create_files(tmp_path, *documents, *hidden, *fit_output, *recordings)
    for output_directory in (tmp_path, tmp_path / "out", tmp_path / "b"):
        with store.lock_cohort_directory(output_directory):
            create_files(output_directory, "cohort.csv", "fits/a/summary.csv", "fits/table.csv")

    assert find_file_names(tmp_path) == {"b": ["2.abf", "10.abf"], "isi_log": ["isi_log.csv"]}
    assert set(find_cells(tmp_path, None).skipped) == {*documents, "single", "x"}
    assert find_file_names(tmp_path, "2*.ABF") == {"b": ["2.abf"]}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that accepts any name")
def test_cell_names_and_directories_are_unique_for_similar_files(tmp_path):
    names = ("a.csv", "a.txt", "a.csv.txt", "A.csv", "a/1.csv", "a b.csv", "a_b.csv")
    create_files(tmp_path, *names, os.fsdecode(b"\xff.csv"))
    cells = find_file_names(tmp_path)
    assert set(cells) == {"a", "a.csv", "a.txt", "a.csv.txt", "A", "a b", "a_b", r"\xff"}

    cell_names = [*cells, "..", "../a", "a" * 999]
    directories = [store.get_cell_directory(tmp_path, name) for name in cell_names]
    assert len({str(directory).lower() for directory in directories}) == len(directories)
    assert {directory.resolve().parent for directory in directories} == {tmp_path / "fits"}


@pytest.mark.parametrize("name", ["cohort.csv", "cohort.png", "fits/mine.txt"])
def test_fit_cohort_never_replaces_user_files(name, linear, linear_cells, tmp_path):
    create_files(tmp_path, name)
    with pytest.raises(cx.InputError, match="would be replaced"):
        linear.fit_cohort(linear_cells.directory, out=tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": "no such directory"}, "not a directory"),
        ({"cells": ["a.csv"]}, "a dict.*not list"),
        ({"cells": {}}, "not an empty dict"),
        ({"cells": {1: "a.csv"}}, "as keys, not 1"),
        ({"cells": {"a": "a.csv"}, "pattern": "*.csv"}, "Omit pattern"),
        ({"pattern": "*.abf"}, "no recordings that match"),
        ({"drawz": 10}, "Did you mean 'draws'"),
        ({"method": "mcmc"}, "Unknown method"),
        ({"workers": -1}, "workers"),
        ({"workers": 2, "scheduler": "x"}, "own workers"),
        ({"sigma": "wide"}, "prior of sigma"),
    ],
)
def test_fit_cohort_rejects_bad_input_before_writing(
    options, message, linear, linear_cells, tmp_path
):
    arguments = {"cells": linear_cells.directory, "out": tmp_path / "out"} | options
    with pytest.raises(cx.InputError, match=message):
        linear.fit_cohort(**arguments)
    assert not (tmp_path / "out").exists()
