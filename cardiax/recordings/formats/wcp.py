"""WinWCP files: a header of `KEY=value` lines, then an analysis and a data block for each record.

Neo applies one range and interval to all records. It and Myokit refuse a header that is not ASCII.
"""

import re
from pathlib import Path

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.limits import require_sample_counts
from cardiax.recordings.units import normalize_unit

MIN_VERSION = 8  # earlier versions have other units and another record layout
SECTOR_BYTES = 512
MAX_HEADER_BYTES = 32 * SECTOR_BYTES
# As in WinWCP, the header ends at the first sector that begins with the status of a record.
HEADER_PATTERN = rb"(?is)(?:.{%d})+?(?=ACCEPTED|REJECTED)" % SECTOR_BYTES


def load_wcp(path: Path) -> list[Block]:
    """Load one block for each record, with that record's input ranges and sample interval.

    Args:
        path: A .wcp file.
    """
    header, header_bytes = _read_header(path)
    if _parse_float(header["VER"]) < MIN_VERSION:
        raise InputError(
            f"The file has format version {header['VER']}, and {MIN_VERSION} or later is needed. "
            "Open it in WinWCP, which converts it."
        )
    record_count = int(header["NR"])
    channel_count = int(header["NC"])
    analysis_bytes = SECTOR_BYTES * int(header["NBA"])
    data_bytes = SECTOR_BYTES * int(header["NBD"])
    sample_count = int(header.get("NP", data_bytes // (2 * channel_count)))
    require_sample_counts([sample_count], record_count * sample_count * channel_count)
    record_dtype = np.dtype(
        {
            "names": ["status", "interval_s", "range_volts", "counts"],
            "formats": [
                "S8",
                "<f4",
                ("<f4", (channel_count,)),
                ("<i2", (sample_count, channel_count)),
            ],
            "offsets": [0, 20, 24, analysis_bytes],
            "itemsize": analysis_bytes + data_bytes,
        }
    )
    records = np.memmap(path, record_dtype, "r", header_bytes, record_count)
    return [_build_block(record, index, header) for index, record in enumerate(records)]


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the fields of the header, and its size in bytes."""
    with path.open("rb") as file:
        match = re.match(HEADER_PATTERN, file.read(MAX_HEADER_BYTES + SECTOR_BYTES))
    if match is None:
        raise ValueError("it has no record")
    fields = re.findall(r"(\w+)=([^\r\n\0]*)", match[0].decode("latin-1"))
    return dict(fields), match.end()


def _parse_float(text: str) -> float:
    return float(text.replace(",", "."))  # WinWCP writes the decimal separator of the locale


def _build_block(record: np.void, record_index: int, header: dict[str, str]) -> Block:
    channels = []
    for index, range_volts in enumerate(record["range_volts"].tolist()):
        scale = range_volts / int(header["ADCMAX"]) / _parse_float(header[f"YG{index}"])
        values = scale * np.asarray(record["counts"][:, int(header[f"YO{index}"])])
        unit = normalize_unit(header[f"YU{index}"]) or None
        channels.append(Channel(values, header[f"YN{index}"].strip(), unit))
    dt = float(f"{1000 * float(record['interval_s']):.6g}")  # the file has single precision
    notes: tuple[str, ...] = ()
    if record["status"].upper() == b"REJECTED":
        notes = (f"Sweep {record_index} is included, though it is marked as rejected in WinWCP.",)
    return Block(channels, dt=dt, notes=notes)
