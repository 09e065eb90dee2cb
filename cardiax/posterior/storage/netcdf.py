"""Reading and writing the file, with its format version and its checksums."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from cardiax import __version__
from cardiax._io import write_file
from cardiax.errors import InputError
from cardiax.posterior.storage.checksum import append_checksum, has_checksum, matches_checksum

FORMAT_VERSION = 2
DAMAGE_REMEDY = "Restore it from a copy, or open what remains with ArviZ or xarray."


def set_root_attributes(tree: xr.DataTree, settings: str) -> None:
    """Mark a tree as a posterior of the current format, and add its checksums.

    Args:
        tree: The tree to change, with all its groups.
        settings: JSON with everything that is not an array.
    """
    tree.attrs = {
        "inference_library": "cardiax",
        "inference_library_version": __version__,
        "format_version": FORMAT_VERSION,
        "settings": settings,
    }
    tree.attrs["checksums"] = json.dumps(_compute_checksums(tree))


def encode_tree(tree: xr.DataTree) -> bytes:
    """Return the content of the netCDF file of `tree`."""
    # In memory, because the HDF5 library crashes the process after a write to a full disk.
    # `to_netcdf` would take a Dask lock named after the buffer, which fails if a client exists.
    buffer = io.BytesIO()
    with xr.backends.H5NetCDFStore.open(buffer, mode="w", lock=False) as store:
        for node in tree.subtree:
            node_store = store if node.is_root else store.get_child_store(node.path)
            node.to_dataset(inherit=False).dump_to_store(node_store)
    return append_checksum(buffer.getvalue())


def write_tree(tree: xr.DataTree, path: str | PathLike[str]) -> None:
    """Write a tree as netCDF.

    Args:
        tree: The result of `build_tree`.
        path: The file, which is replaced whole or not at all.
    """
    write_file(Path(path), encode_tree(tree))


def read_tree(path: str | PathLike[str]) -> xr.DataTree:
    """Read a posterior's tree, and verify its checksums.

    Args:
        path: A file of the current format or an earlier one.
    """
    path = Path(path)
    if has_checksum(path) and not matches_checksum(path):
        raise InputError(
            f"{path} is damaged or was edited: the file does not match its checksum. "
            f"{DAMAGE_REMEDY}"
        )
    with path.open("rb") as file, report_damage(path):
        tree = xr.load_datatree(file, engine="h5netcdf")
        _validate_tree(tree, path)
    return tree


@contextmanager
def report_damage(path: str | PathLike[str]) -> Iterator[None]:
    """Turn any error in decoding the file at `path` into an `InputError` that names it."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # A file without a trailer is parsed before it can be verified.
        raise InputError(f"{path} is not netCDF, or is damaged. Give a posterior.nc.") from error


def _validate_tree(tree: xr.DataTree, path: Path) -> None:
    if tree.attrs.get("inference_library") != "cardiax" or "format_version" not in tree.attrs:
        raise InputError(f"{path} was not saved by cardiax. Open it with ArviZ or xarray.")
    if tree.attrs["format_version"] > FORMAT_VERSION:
        version = tree.attrs["inference_library_version"]
        raise InputError(f"{path} was saved by cardiax {version}. Upgrade to read it.")

    actual = _compute_checksums(tree)
    for name, checksum in json.loads(tree.attrs.get("checksums", "{}")).items():
        if actual.get(name) != checksum:
            raise InputError(
                f"{path} is damaged or was edited: {name} does not match its checksum. "
                f"{DAMAGE_REMEDY}"
            )


def _compute_checksums(tree: xr.DataTree) -> dict[str, str]:
    checksums = {"settings": hashlib.sha256(tree.attrs.get("settings", "").encode()).hexdigest()}
    for group_name, group in tree.children.items():
        for name, variable in group.data_vars.items():
            if variable.dtype.kind in "biuf":
                checksums[f"{group_name}/{name}"] = _hash_values(variable.values)
    return checksums


def _hash_values(values: np.ndarray) -> str:
    # One type and one NaN, since a netCDF reader may return others than were written.
    canonical = np.where(np.isnan(values), np.nan, values).astype("<f8")
    return hashlib.sha256(canonical.tobytes()).hexdigest()
