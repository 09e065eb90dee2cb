"""MATLAB's MAT files of every version, through mat-io."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.labchart import LABCHART_MAT_VARIABLES, convert_labchart_mat
from cardiax.recordings.formats.mat_size import require_mat_size
from cardiax.recordings.formats.named_arrays import Variable, convert_named_arrays
from cardiax.recordings.formats.natural_sort import get_natural_sort_key


def load_mat(path: Path) -> list[Block]:
    """Load a LabChart export, or else the numeric arrays at any depth of structs, cells and tables.

    Args:
        path: A .mat file.
    """
    import h5py

    require_mat_size(path)
    with warnings.catch_warnings(action="ignore"):  # about objects, which hold no trace
        from matio import load_from_mat

        contents = load_from_mat(path)
    if contents.keys() >= LABCHART_MAT_VARIABLES:
        return convert_labchart_mat(contents, contents["data"].ravel())
    # HDF5 lists its variables alphabetically, with "sweep10" before "sweep2".
    names = sorted(contents, key=get_natural_sort_key) if h5py.is_hdf5(path) else contents
    variables = [variable for name in names for variable in _flatten(contents[name], name)]
    return [convert_named_arrays(variables)]


def _flatten(value: object, name: str, container: str = "") -> Iterator[Variable]:
    """Yield the plain arrays within a value.

    Args:
        value: An array, a struct array, a cell array or a table. Any other object is ignored.
        name: Its name, which the elements of a cell array share.
        container: The path of the structs and cells around it.
    """
    import pandas as pd

    path = ".".join(filter(None, [container, name]))
    if isinstance(value, pd.DataFrame):
        if isinstance(value.index, pd.TimedeltaIndex):  # a timetable
            yield Variable("time_s", value.index.total_seconds().to_numpy(), path)
        for field, column in value.items():
            yield Variable(str(field), column.to_numpy(), path)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        for number, element in enumerate(value.ravel(), 1):
            element_path = path if value.size == 1 else f"{path}({number})"
            for field in value.dtype.names:
                yield from _flatten(element[field], field, element_path)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        for number, element in enumerate(value.ravel(), 1):
            yield from _flatten(element, name, f"{container}{{{number}}}")
    elif isinstance(value, np.ndarray):
        yield Variable(name, value, container)
