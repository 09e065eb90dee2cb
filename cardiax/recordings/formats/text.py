"""Text files: plain delimited tables, and dispatch to the LabChart and ATF parsers."""

from pathlib import Path

from cardiax._text import decode_text
from cardiax.errors import InputError
from cardiax.recordings.formats.atf import ATF_SIGNATURE_PATTERN, parse_atf
from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.labchart import LABCHART_SIGNATURE, parse_labchart_text
from cardiax.recordings.formats.limits import require_text_size
from cardiax.recordings.formats.text_table import parse_table


def load_text(path: Path) -> list[Block]:
    """Load a text file, whose first characters select the format.

    Args:
        path: A file in any encoding that `decode_text` accepts.
    """
    require_text_size(path)
    content = decode_text(path.read_bytes())
    if "\0" in content:
        raise InputError(
            "This is not UTF-8 text, nor a binary format that its extension names. Save it as "
            "UTF-8 text, or give it its extension "
            "(.abf, .mat, .npy, .npz, .nwb, .wcp, .xlsx, .zip)."
        )
    if content.startswith(LABCHART_SIGNATURE):
        return parse_labchart_text(content)
    if signature := ATF_SIGNATURE_PATTERN.match(content):
        return parse_atf(content[signature.end() :])
    table, _ = parse_table(content)
    return [table]
