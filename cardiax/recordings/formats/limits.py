"""Size limits of a file. Loaders of compressed formats check them before they decompress."""

import math
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.text_layout import SEPARATORS
from cardiax.recordings.sampling import MAX_SWEEP_SAMPLES

MAX_FILE_BYTES = 1 << 30
MAX_FILE_SAMPLES = 250_000_000  # 2 GB in double precision
MAX_PREAMBLE_LINES = 2000
CHUNK_BYTES = 1 << 20
LINE_ENDINGS = b"\n\r"


def require_file_size(path: Path, subject: str = "The file") -> None:
    """Reject a file that is over `MAX_FILE_BYTES`, without opening it.

    Args:
        path: The file.
        subject: Its name in the message.
    """
    byte_count = path.stat().st_size
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{subject} is over {MAX_FILE_BYTES >> 30} GB ({byte_count:,} bytes). Export the "
            "part that you need."
        )


def require_sample_counts(lengths: Collection[int], total: int | None = None) -> None:
    """Reject a file that has too many samples, in one channel or in all.

    Args:
        lengths: The number of samples of each channel, or of the longest one of each matrix.
        total: The number of samples of all channels. By default, the sum of `lengths`.
    """
    for subject, count, limit in (
        ("A sweep", max(lengths, default=0), MAX_SWEEP_SAMPLES),
        ("The file", sum(lengths) if total is None else total, MAX_FILE_SAMPLES),
    ):
        if count > limit:
            raise InputError(
                f"{subject} has {count:,} samples, over the limit of {limit:,}. Export the part "
                "that you need, or downsample it."
            )


def could_exceed_sweep_limit(byte_count: int) -> bool:
    """Return whether some data could hold too long a sweep, at one byte for each sample.

    Args:
        byte_count: The size of the data.
    """
    return byte_count > MAX_SWEEP_SAMPLES


def require_array_shapes(shapes: Collection[tuple[int, ...]]) -> None:
    """Apply `require_sample_counts` to arrays whose longest axis is time.

    Args:
        shapes: The shape of each array of a file.
    """
    require_sample_counts([max(shape, default=1) for shape in shapes], sum(map(math.prod, shapes)))


def require_text_size(path: Path) -> None:
    """Reject a text file with too many lines or too many cells in a line, without loading it.

    Args:
        path: The file. Its lines may end in LF, CR or both.
    """
    max_count = MAX_SWEEP_SAMPLES + MAX_PREAMBLE_LINES
    byte_count = path.stat().st_size
    counts = dict.fromkeys(LINE_ENDINGS + SEPARATORS.encode(), 0)
    with path.open("rb") as file:
        for offset in range(0, byte_count, CHUNK_BYTES):
            # A sample takes at least two bytes, so most files need no counting.
            if max(counts.values()) + (byte_count - offset) // 2 <= max_count:
                return
            chunk = file.read(CHUNK_BYTES)
            has_line_ending = any(code in chunk for code in LINE_ENDINGS)
            for code in counts:
                if has_line_ending and code not in LINE_ENDINGS:
                    counts[code] = 0
                elif code in chunk:
                    counts[code] += _count_delimiters(chunk, code)
                if counts[code] > max_count:
                    subject = "lines" if code in LINE_ENDINGS else "cells in a line"
                    raise InputError(
                        f"The file has more {subject} than the limit of {MAX_SWEEP_SAMPLES:,} "
                        "samples. Export the part that you need, or downsample it."
                    )


def _count_delimiters(chunk: bytes, code: int) -> int:
    is_delimiter = np.frombuffer(chunk, np.uint8) == code
    if code == ord(" "):  # a run of spaces is one separator
        is_delimiter = is_delimiter[1:] & ~is_delimiter[:-1]
    return int(np.count_nonzero(is_delimiter))


def require_decompressed_size(byte_count: int) -> None:
    """Reject a compressed file whose content is over the limit on a file's size.

    Args:
        byte_count: The size of the content, according to the file's headers.
    """
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"The file decompresses to over {MAX_FILE_BYTES >> 30} GB ({byte_count:,} bytes). "
            "Export the part that you need."
        )


def require_archive_size(path: Path) -> None:
    """Apply `require_decompressed_size` to a file that may be a ZIP archive.

    Args:
        path: The file.
    """
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_decompressed_size(sum(member.file_size for member in archive.infolist()))
