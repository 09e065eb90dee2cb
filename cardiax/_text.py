"""Decoding of the text files that users supply."""

import codecs

EMPTY_FILES = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
ENCODINGS = ("utf-8", "windows-1252", "latin-1")  # Latin-1 defines the five bytes that 1252 lacks


def decode_text(data: bytes) -> str:
    """Decode by the byte order mark, which is removed, or else as UTF-8, or else as Windows-1252.

    Args:
        data: The content of a file. Its line endings are kept.
    """
    if data in EMPTY_FILES:  # `UnicodeDammit` logs an empty result as a failure to decode
        return ""
    # Statistical detectors take a table of numbers with one micro sign for Thai or Arabic.
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=ENCODINGS).unicode_markup or ""
