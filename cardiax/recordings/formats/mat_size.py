"""The size of a MAT file's content, from its headers alone.

The libraries' `whosmat` gives no size for a struct or a cell array, and decompresses up to 128 MB
of each variable.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cardiax.recordings.formats.limits import (
    CHUNK_BYTES,
    could_exceed_sweep_limit,
    require_array_shapes,
    require_decompressed_size,
)

FILE_HEADER_BYTES = 128
BYTE_ORDERS = {b"IM": "<", b"MI": ">"}  # by the last two bytes of a version 5 to 7 file header
TAG_BYTES = 8  # the type and the byte count of an element, whose data are padded to this size too
MATRIX_TYPE = 14  # miMATRIX
COMPRESSED_TYPE = 15  # miCOMPRESSED
CONTAINER_CLASSES = (1, 2)  # mxCELL_CLASS and mxSTRUCT_CLASS
NUMERIC_CLASSES = range(6, 16)  # mxDOUBLE_CLASS to mxUINT64_CLASS
MATRIX_HEADER_FORMAT = "8xI8xI"  # the flags, and the byte count of the dimensions

type Size = tuple[int, tuple[int, ...]]
"""A byte count, and the shape of a numeric array or else ()."""


class _VariableStream:
    """The elements of one variable of a version 5 to 7 file, decompressed on demand."""

    def __init__(self, file: BinaryIO, is_compressed: bool) -> None:
        self._file = file
        self._decompressor = zlib.decompressobj() if is_compressed else None
        self.position = 0

    def read(self, byte_count: int) -> bytes:
        self.position += byte_count
        if self._decompressor is None:
            return self._file.read(byte_count)
        content = b""
        while len(content) < byte_count and not self._decompressor.eof:
            source = self._decompressor.unconsumed_tail or self._file.read(io.DEFAULT_BUFFER_SIZE)
            part = self._decompressor.decompress(source, byte_count - len(content))
            if not source and not part:
                break
            content += part
        return content

    def skip_to(self, position: int) -> None:
        while self.position < position:
            self.read(min(position - self.position, CHUNK_BYTES))


def require_mat_size(path: Path) -> None:
    """Reject a file whose content is over the limits, before it is loaded.

    Args:
        path: A .mat file.
    """
    import h5py

    shapes = []
    total_byte_count = 0
    for byte_count, shape in _list_datasets(path) if h5py.is_hdf5(path) else _iterate_sizes(path):
        require_array_shapes([shape])
        total_byte_count += byte_count
        require_decompressed_size(total_byte_count)
        shapes.append(shape)
    require_array_shapes(shapes)


def _list_datasets(path: Path) -> list[Size]:
    """Return the byte count and the shape of each array of a version 7.3 file."""
    import h5py

    sizes = []

    def add_size(_: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            sizes.append((item.nbytes, item.shape))

    with h5py.File(path, "r") as file:
        file.visititems(add_size)
    return sizes


def _iterate_sizes(path: Path) -> Iterator[Size]:
    """Yield the sizes of the variables of a version 5 to 7 file, and none for another version."""
    with path.open("rb") as file:
        byte_order = BYTE_ORDERS.get(file.read(FILE_HEADER_BYTES)[-2:])
        while byte_order and len(tag := file.read(TAG_BYTES)) == TAG_BYTES:
            data_type, stored_count = struct.unpack(f"{byte_order}2I", tag)
            next_offset = file.tell() + stored_count
            if data_type == MATRIX_TYPE:
                file.seek(-TAG_BYTES, io.SEEK_CUR)
            stream = _VariableStream(file, data_type == COMPRESSED_TYPE)
            yield from _iterate_variable_sizes(stream, byte_order)
            file.seek(next_offset)


def _iterate_variable_sizes(stream: _VariableStream, byte_order: str) -> Iterator[Size]:
    """Yield the size of a variable, and then the shapes of the arrays in its structs and cells.

    Args:
        stream: The variable. It is read only while the remainder could hold too long a sweep.
        byte_order: "<" or ">".
    """

    def unpack(layout: str) -> tuple[int, ...]:
        return struct.unpack(byte_order + layout, stream.read(struct.calcsize(byte_order + layout)))

    next_position = 0
    variable_stop = 0
    while next_position == 0 or could_exceed_sweep_limit(variable_stop - next_position):
        stream.skip_to(next_position)
        data_type, byte_count = unpack("2I")
        if data_type >> 16:  # a small element has its data in its tag
            byte_count = 0
        next_position = stream.position + byte_count + -byte_count % TAG_BYTES
        if data_type == MATRIX_TYPE and byte_count:
            flags, dimension_bytes = unpack(MATRIX_HEADER_FORMAT)
            array_class = flags & 0xFF
            shape = unpack(f"{dimension_bytes // 4}I") if array_class in NUMERIC_CLASSES else ()
            yield 0 if variable_stop else byte_count, shape
            variable_stop = variable_stop or next_position
            if array_class in CONTAINER_CLASSES:  # its elements follow its dimensions
                next_position = stream.position + dimension_bytes + -dimension_bytes % TAG_BYTES
