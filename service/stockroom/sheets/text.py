"""From a file's bytes to its text."""

import io
from typing import BinaryIO

import bytesense

from stockroom.sheets.faults import NotText

_ENCODINGS = ["utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    """Every byte decides, in bounded memory. Meanwhile the library keeps a copy in TMPDIR."""
    file.seek(0)
    found = bytesense.from_fp(
        file, cp_isolation=_ENCODINGS, encoding_hint="cp1252", enable_fallback=False
    )
    if found.encoding is None:
        raise NotText
    file.seek(0)
    return io.TextIOWrapper(file, found.encoding)
