"""Decoding of users' text files."""

import pytest

from cardiax._text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_decode_text_restores_the_text(encoding):
    text = "# 10 µM at 37 °C, “für” &amp; <b>\r\ntau = 1\n"
    assert decode_text(text.encode(encoding)) == text


def test_decode_text_keeps_the_ascii_of_another_code_page():
    assert decode_text("時間、電圧\n0.5,-80\n".encode("cp932")).endswith("\n0.5,-80\n")


def test_decode_text_accepts_no_bytes():
    assert decode_text(b"") == ""
