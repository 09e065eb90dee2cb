"""The files in a cell's data. Workers receive their content, and need no shared file system."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from cardiax.errors import InputError
from cardiax.inference.identity import compute_file_digest
from cardiax.recordings.formats.limits import require_file_size
from cardiax.recordings.read import read
from cardiax.recordings.recording import Recording


@dataclass(frozen=True)
class EmbeddedFile:
    """The base name and the content of a file."""

    name: str
    content: bytes


def identify_files(data: Any) -> Any:
    """Replace each path by the file's base name and the digest of its content.

    The file's directory and modification time are not part of its identity.

    Args:
        data: A cell's data, in which paths may be nested in mappings and sequences.
    """
    return _map_leaves(_identify_file, data, str | PathLike)


def embed_files(data: Any) -> Any:
    """Replace each path by an `EmbeddedFile`.

    Args:
        data: A cell's data, in which paths may be nested in mappings and sequences.
    """
    return _map_leaves(_embed_file, data, str | PathLike)


def read_embedded_files(data: Any, directory: Path, read_options: Mapping[str, Any]) -> Any:
    """Replace each `EmbeddedFile` in a cell's data by its recording.

    Args:
        data: The result of `embed_files`.
        directory: A temporary directory, to which the files are written.
        read_options: Keyword arguments of `read`.
    """

    def read_file(file: EmbeddedFile) -> Recording:
        path = directory / file.name
        path.write_bytes(file.content)
        return read(path, **read_options)

    return _map_leaves(read_file, data, EmbeddedFile)


def _map_leaves(function: Callable[[Any], Any], data: Any, leaf_type: Any) -> Any:
    """Apply a function to the leaves of one type.

    Args:
        function: Returns the replacement of one leaf.
        data: Nested mappings and sequences, which become dicts and lists.
        leaf_type: The type of the leaves to replace. Others are kept.
    """
    if isinstance(data, leaf_type):
        return function(data)
    if isinstance(data, Mapping):
        return {key: _map_leaves(function, item, leaf_type) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_map_leaves(function, item, leaf_type) for item in data]
    return data


def _identify_file(file: str | PathLike[str]) -> tuple[str, str]:
    path = Path(file)
    if not path.is_file():
        raise InputError(f"{path.name}: There is no such file. Check the path, {path}.")
    require_file_size(path, path.name)
    return path.name, compute_file_digest(path)


def _embed_file(file: str | PathLike[str]) -> EmbeddedFile:
    path = Path(file)
    return EmbeddedFile(path.name, path.read_bytes())
