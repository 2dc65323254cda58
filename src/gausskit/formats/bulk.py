"""Convert many lines of plainly written numbers at once.

The text is checked as a whole by looking only at its *marks*, the characters that are not digits.
Numbers of up to 15 digits are then put together from integers, which is exact. Longer ones go to
the parser behind `scipy.io.mmread`, which rounds correctly and is several times faster than
`numpy.loadtxt`, but on its own would ignore whatever follows a number.
"""

import io
from functools import cache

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
    raw = text.encode().translate(_standard_spelling(delimiter, decimal))
    if b" " in raw:
        raw = _without_padding(raw, delimiter == " ")
    if raw.endswith(b",\n"):
        raw = raw.replace(b",\n", b"\n")
    characters = np.frombuffer(raw, np.uint8)
    places = np.flatnonzero(characters - np.uint8(ord("0")) > 9)
    marks = characters.take(places)
    # Digits before each mark: in all, and since the mark before.
    digits = places - np.arange(len(places))
    runs = digits.copy()
    runs[1:] -= digits[:-1]

    kinds = np.frombuffer(bytearray(b"\n" + marks.tobytes()).translate(_KINDS), np.uint8)
    before, kinds = kinds[:-1], kinds[1:]
    kinds += ((kinds == _SIGN) & (before == _E)) * np.uint8(_E_SIGN - _SIGN)
    if (before * np.uint8(12) + kinds * np.uint8(2) + (runs > 0)).tobytes().translate(None, _STEPS):
        return None
    ends = np.flatnonzero(kinds == _END)
    line_ends = marks.take(ends) == ord("\n")
    rows = np.count_nonzero(line_ends)
    if not rows or len(ends) != rows * width or not line_ends[width - 1 :: width].all():
        return None

    values = _from_integers(raw, marks, before, digits, runs, ends)
    if values is None:
        values = _from_scipy(raw, len(ends))
    first_marks = np.concatenate((marks[:1], marks[1:].take(ends[:-1])))
    signs = np.float64(0.5) - (first_marks == ord("-"))
    return np.copysign(values, signs, out=values).reshape(rows, width)


@cache
def _standard_spelling(delimiter: str, decimal: str) -> bytes:
    """A translation to commas and points, which turns any stray comma or point into a "?"."""
    changes = {",": "?", ".": "?", "\t": " ", "E": "e", "D": "e", "d": "e", decimal: "."}
    if delimiter != " ":
        changes[delimiter] = ","
    return bytes.maketrans("".join(changes).encode(), "".join(changes.values()).encode())


def _without_padding(raw: bytes, spaces_delimit: bool) -> bytes:
    characters = np.frombuffer(b"\n" + raw, np.uint8)
    before, characters = characters[:-1], characters[1:]
    padding = (characters == ord(" ")) & (
        (before == ord(" ")) | (before == ord(",")) | (before == ord("\n"))
    )
    if padding.any():
        raw = characters[~padding].tobytes()
    return raw.replace(b" ", b",") if spaces_delimit else raw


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

    packed = bytes(16) + raw.translate(None, b"\n,+-.e")
    mantissas = _read_digits(packed, stops, np.minimum(lengths, 8))
    if longest > 8:
        mantissas += _read_digits(packed, stops - 8, np.maximum(lengths - 8, 0)) * 10**8
    decimals = runs.take(mantissa_ends) * (before.take(mantissa_ends) == _POINT)
    if not len(scaled):
        return mantissas / _EXACT_POWERS.take(decimals)
    exponents = _read_digits(packed, digits.take(exponent_ends), exponent_lengths)
    decimals[scaled] += np.where(marks.take(exponent_ends - 1) == ord("-"), exponents, -exponents)
    if np.abs(decimals).max() >= len(_EXACT_POWERS):
        return None
    up, down = (_EXACT_POWERS.take(power, mode="clip") for power in (-decimals, decimals))
    return mantissas * up / down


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


def _from_scipy(raw: bytes, count: int) -> NDArray[np.float64]:
    from scipy.io import mmread

    header = b"%%%%MatrixMarket matrix array real general\n%d 1\n" % count
    column = raw.translate(bytes.maketrans(b",", b"\n"), b"+")
    values: NDArray[np.float64] = mmread(io.BytesIO(header + column)).ravel()
    return values
