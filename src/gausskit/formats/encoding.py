"""Bytes into text, for every file that a user writes."""

import io
import math
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

# Latin-1 stands in for Windows-1252 where a file has one of its five unassigned bytes.
_NARROW = ["utf_8", "cp1252", "latin_1"]
_ENCODINGS = [*_NARROW, "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def find_encoding(data: bytes) -> str:
    """The codec for bytes that end with a whole character. It drops a byte-order mark."""
    found = from_bytes(
        data, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    return min(found, key=_precedence).encoding.replace("utf_8", "utf_8_sig")


def _precedence(match: CharsetMatch) -> int:
    """The library's own order suits prose. In a table it prefers "âˆ’" to UTF-8's minus sign."""
    is_narrow = match.encoding in _NARROW and 0 not in match.raw[:2]
    return _NARROW.index(match.encoding) if is_narrow else len(_NARROW)


def decode(data: bytes) -> str:
    """The text, with a line feed for every line end."""
    return io.TextIOWrapper(io.BytesIO(data), find_encoding(data)).read()


def read_text(path: Path) -> str:
    return decode(path.read_bytes())
