"""The checksum of a whole file, in a trailer that readers of HDF5 and ZIP ignore.

It is verified before the file is parsed, since damaged metadata can crash or hang the HDF5 library.
"""

import hashlib
import os
from pathlib import Path

TAG = b"cardiax-sha256"
"""It occurs twice in a trailer, so that a damaged trailer is still recognized as one."""
TRAILER_FORMAT = b"\n<" + TAG + b">%b</" + TAG + b">\n"
TRAILER_SIZE = len(TRAILER_FORMAT % hashlib.sha256().hexdigest().encode())


def append_checksum(content: bytes | memoryview) -> bytes:
    """Return `content` followed by its trailer."""
    return b"".join([content, _build_trailer(content)])


def has_checksum(path: Path) -> bool:
    """Return whether the file at `path` ends in a trailer, valid or not."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TRAILER_SIZE, 0))
        return TAG in file.read()


def matches_checksum(path: Path) -> bool:
    """Return whether the file at `path` is exactly a result of `append_checksum`."""
    content = memoryview(path.read_bytes())
    return content[-TRAILER_SIZE:] == _build_trailer(content[:-TRAILER_SIZE])


def _build_trailer(content: bytes | memoryview) -> bytes:
    return TRAILER_FORMAT % hashlib.sha256(content).hexdigest().encode()
