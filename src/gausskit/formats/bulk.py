"""Convert many lines of plainly written numbers at once.

The text is checked as a whole by looking only at its *marks*, the characters that are not digits.
Numbers of up to 15 digits are then put together from integers, which is exact. Longer ones go to
the parser behind `scipy.io.mmread`, which rounds correctly and is several times faster than
`numpy.loadtxt`, but on its own would ignore whatever follows a number.
"""

import io
import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_END, _SIGN, _POINT, _E, _E_SIGN, _OTHER = range(6)
# (mark, next mark, whether digits stand between them)
_GRAMMAR = [
    (_END, _SIGN, False),
    *[(first, _POINT, digits) for first in (_END, _SIGN) for digits in (False, True)],
    *[(first, last, True) for first in (_END, _SIGN, _POINT) for last in (_E, _END)],
    (_E, _E_SIGN, False),
    (_E, _END, True),
    (_E_SIGN, _END, True),
]
_STEPS = bytes(first * 12 + second * 2 + digits for first, second, digits in _GRAMMAR)
_KIND_OF = {"\n": _END, ",": _END, "+": _SIGN, "-": _SIGN, ".": _POINT, "e": _E}
_KINDS = bytes(_KIND_OF.get(chr(code), _OTHER) for code in range(256))
_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")
# SciPy wants a number to a line, and no plus sign; a zero in its place changes nothing.
_FOR_SCIPY = bytes.maketrans(b",+", b"\n0")

_SCIENTIFIC = re.compile(rb"-?(\d([.,])\d{1,14}([EeDd])[-+]\d\d)(?!\d)")
_EXACT_DIGITS = 15
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_LAST_DIGITS = np.array(
    [0x0F0F0F0F0F0F0F0F >> 8 * (8 - count) << 8 * (8 - count) for count in range(9)], np.uint64
)


def parse_block(
    text: str, width: int, delimiter: str = " ", decimal: str = "."
) -> NDArray[np.float64] | None:
    """Convert lines of `width` real numbers each, or return None if the text is anything else."""
    if not (text.isascii() and delimiter.isascii()) or delimiter == decimal:
        return None
    raw = _without_padding(text.encode(), delimiter.encode())
    values = _parse_aligned(raw, width, delimiter, decimal)
    return _parse_free(raw, width, delimiter, decimal) if values is None else values


def _parse_aligned(
    raw: bytes, width: int, delimiter: str, decimal: str
) -> NDArray[np.float64] | None:
    """The case of C's ``%e``, where each digit lies at a known distance from its number's end."""
    first = _SCIENTIFIC.match(raw)
    if not first or first[2] != decimal.encode():
        return None
    size = len(first[1])
    characters = np.frombuffer(b"\n" + raw, np.uint8)
    bounds = np.flatnonzero((characters == ord(delimiter)) | (characters == ord("\n")))
    signed = np.diff(bounds) - (size + 1)
    if signed.min() < 0 or signed.max() > 1:
        return None
    windows = np.ndarray(len(characters) - size - 1, f"V{size + 2}", characters, strides=1)
    # One row for each position: what precedes the number, its characters, and what ends it.
    positions = windows[bounds[1:] - size - 1].view(np.uint8).reshape(-1, size + 2).T.copy()
    sign, _, point, *_, letter, exponent_sign, _, _, end = positions
    digits = positions[[1, *range(3, size - 3), -3, -2]] - np.uint8(ord("0"))
    negative, small = sign == ord("-"), exponent_sign == ord("-")
    fitting = (point == ord(decimal)) & (letter == ord(first[3])) & (negative == signed)
    fitting &= small | (exponent_sign == ord("+"))
    if not fitting.all() or digits.max() > 9 or not _are_full_rows(end, width):
        return None
    mantissas = np.zeros(len(end))
    for digit in digits[:-2]:
        mantissas *= 10
        mantissas += digit
    exponents = (digits[-2] * 10 + digits[-1]).view(np.int8) * (1 - 2 * small.view(np.int8))
    values = _scale(mantissas, len(digits) - 3 - exponents.astype(np.intp))
    return None if values is None else _with_signs(values, negative).reshape(-1, width)


def _parse_free(raw: bytes, width: int, delimiter: str, decimal: str) -> NDArray[np.float64] | None:
    characters = np.frombuffer(raw, np.uint8)
    places = np.flatnonzero(characters - np.uint8(ord("0")) > 9)
    spelled = characters.take(places).tobytes().translate(_standard_spelling(delimiter, decimal))
    marks = np.frombuffer(spelled, np.uint8)
    # Digits before each mark: in all, and since the mark before.
    digits = places - np.arange(len(places))
    runs = digits.copy()
    runs[1:] -= digits[:-1]

    kinds = np.frombuffer(bytearray(b"\n" + spelled).translate(_KINDS), np.uint8)
    before, kinds = kinds[:-1], kinds[1:]
    kinds += ((kinds == _SIGN) & (before == _E)) * np.uint8(_E_SIGN - _SIGN)
    if (before * np.uint8(12) + kinds * np.uint8(2) + (runs > 0)).tobytes().translate(None, _STEPS):
        return None
    ends = np.flatnonzero(kinds == _END)
    if not _are_full_rows(marks.take(ends), width):
        return None

    values = _from_integers(raw, marks, before, digits, runs, ends)
    if values is None:
        values = _from_scipy(raw, places, spelled, len(ends))
    first_marks = np.concatenate((marks[:1], marks[1:].take(ends[:-1])))
    return _with_signs(values, first_marks == ord("-")).reshape(-1, width)


def _are_full_rows(ends: NDArray[np.uint8], width: int) -> bool:
    """Whether, of the characters that end the numbers, just every `width`-th ends a line."""
    line_ends = ends == ord("\n")
    rows = np.count_nonzero(line_ends)
    return bool(rows and len(ends) == rows * width and line_ends[width - 1 :: width].all())


def _with_signs(values: NDArray[np.float64], negative: NDArray[np.bool_]) -> NDArray[np.float64]:
    np.copysign(values, 0.5 - negative, out=values)
    return values


def _scale(mantissas: NDArray[Any], decimals: NDArray[np.intp]) -> NDArray[np.float64] | None:
    """Move the points with one rounding each, if the powers of ten are exact."""
    fewest, most = decimals.min(), decimals.max()
    if max(-fewest, most) >= len(_EXACT_POWERS):
        return None
    if fewest < 0:
        mantissas = mantissas * _EXACT_POWERS.take(-decimals, mode="clip")
    values: NDArray[np.float64] = mantissas / _EXACT_POWERS.take(decimals, mode="clip")
    return values


@cache
def _standard_spelling(delimiter: str, decimal: str) -> bytes:
    """A translation to commas and points, which turns any stray comma or point into a "?"."""
    changes = {",": "?", ".": "?", "E": "e", "D": "e", "d": "e", decimal: ".", delimiter: ","}
    return bytes.maketrans("".join(changes).encode(), "".join(changes.values()).encode())


def _without_padding(raw: bytes, delimiter: bytes) -> bytes:
    """Drop the spaces before each number, and a delimiter at the end of each line."""
    if delimiter != b"\t":
        raw = raw.replace(b"\t", b" ") if b"\t" in raw else raw
    if b" " in raw:
        characters = np.frombuffer(b"\n" + raw, np.uint8)
        before, characters = characters[:-1], characters[1:]
        padding = (characters == ord(" ")) & (
            (before == ord(" ")) | (before == ord(delimiter)) | (before == ord("\n"))
        )
        if padding.any():
            raw = characters[~padding].tobytes()
    return raw.replace(delimiter + b"\n", b"\n") if raw.endswith(delimiter + b"\n") else raw


def _from_integers(
    raw: bytes,
    marks: NDArray[np.uint8],
    before: NDArray[np.uint8],
    digits: NDArray[np.intp],
    runs: NDArray[np.intp],
    ends: NDArray[np.intp],
) -> NDArray[np.float64] | None:
    """The magnitudes, if each is an exact integer times or over an exact power of ten."""
    if digits[-1] > _EXACT_DIGITS * len(ends):
        return None
    scaled = np.flatnonzero(before.take(ends) >= _E)
    exponent_ends = ends.take(scaled)
    mantissa_ends = ends.copy()
    mantissa_ends[scaled] -= 1 + (before.take(exponent_ends) == _E_SIGN)
    stops = digits.take(mantissa_ends)
    lengths = stops.copy()
    lengths[1:] -= digits.take(ends[:-1])
    longest = lengths.max()
    exponent_lengths = runs.take(exponent_ends)
    if longest > _EXACT_DIGITS or exponent_lengths.max(initial=0) > 8:
        return None

    packed = bytes(16) + raw.translate(None, _NOT_DIGITS)
    mantissas = _read_digits(packed, stops, np.minimum(lengths, 8))
    if longest > 8:
        mantissas += _read_digits(packed, stops - 8, np.maximum(lengths - 8, 0)) * 10**8
    decimals = runs.take(mantissa_ends) * (before.take(mantissa_ends) == _POINT)
    exponents = _read_digits(packed, digits.take(exponent_ends), exponent_lengths)
    decimals[scaled] += np.where(marks.take(exponent_ends - 1) == ord("-"), exponents, -exponents)
    return _scale(mantissas, decimals)


def _read_digits(
    packed: bytes, stops: NDArray[np.intp], lengths: NDArray[np.intp]
) -> NDArray[np.int64]:
    """The integers of up to 8 digits that end at `stops`, counted after 16 bytes of padding."""
    words = np.ndarray(len(packed) - 7, "<u8", packed, strides=1)[stops + 8]
    words &= _LAST_DIGITS.take(lengths)
    # Each step joins neighbours: digits into pairs, pairs into fours, fours into the whole.
    for bits, keep in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        words *= np.uint64((10 ** (bits // 8) << bits) + 1)
        words >>= np.uint64(bits)
        words &= np.uint64(keep)
    return words.view("<i8")


def _from_scipy(
    raw: bytes, places: NDArray[np.intp], marks: bytes, count: int
) -> NDArray[np.float64]:
    from scipy.io import mmread

    header = b"%%%%MatrixMarket matrix array real general\n%d 1\n" % count
    file = io.BytesIO(header + raw)
    body = np.frombuffer(file.getbuffer(), np.uint8, offset=len(header))
    body[places] = np.frombuffer(marks.translate(_FOR_SCIPY), np.uint8)
    del body
    values: NDArray[np.float64] = mmread(file).ravel()
    return values
