"""NumPy's .npy and .npz files."""

from pathlib import Path

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.limits import require_archive_size
from cardiax.recordings.formats.named_arrays import Variable, convert_named_arrays

NUMPY_SIGNATURES = (b"\x93N", b"PK")  # .npy and .npz; numpy.load treats anything else as a pickle


def load_numpy(path: Path) -> list[Block]:
    """Load a plain array, a structured array or an archive of arrays, but never a pickle.

    Args:
        path: A .npy or .npz file.
    """
    require_archive_size(path)
    with path.open("rb") as file:
        if file.read(2) not in NUMPY_SIGNATURES:
            raise InputError("This is not a NumPy file. Save it with numpy.save or numpy.savez.")
        file.seek(0)
        content = np.load(file, allow_pickle=False)
        arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
    variables = []
    for name, array in arrays.items():
        if array.dtype.names:
            variables += [Variable(field, array[field], name) for field in array.dtype.names]
        else:
            variables.append(Variable(name, array))
    return [convert_named_arrays(variables)]
