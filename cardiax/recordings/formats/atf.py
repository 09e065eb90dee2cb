"""Axon Text Format (ATF), the text export of pCLAMP."""

import re
from dataclasses import replace

from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.text_layout import Dialect
from cardiax.recordings.formats.text_table import parse_table

# The first line has the version, and the second counts the header records and the columns.
ATF_SIGNATURE_PATTERN = re.compile(r"ATF[\t, ]+\d.*?[\r\n]+\d+[\t, ]+\d+[\t, ]*[\r\n]")


def parse_atf(content: str) -> list[Block]:
    """Parse an ATF file into one block for each sweep.

    The first column is time, and the `Signals=` line names the signal of every other column. A
    file without a matching line is read as a plain table.

    Args:
        content: The file after its signature.
    """
    table, preamble = parse_table(content)
    time, *traces = table.channels
    header_rows = map(Dialect(separator="\t", decimal_mark=".").split_line, preamble)
    signal_names = next((cells[1:] for cells in header_rows if cells[:1] == ["Signals="]), [])
    if not signal_names or len(signal_names) != len(traces):
        return [table]
    traces = [replace(trace, name=name) for trace, name in zip(traces, signal_names, strict=True)]
    signal_count = len(set(signal_names))
    return [
        Block([time, *traces[start : start + signal_count]], notes=table.notes)
        for start in range(0, len(traces), signal_count)
    ]
