"""Convert many lines of plainly written numbers at once.

Each number is put together as an integer and a power of ten, and rounded. The rare ones that cannot
be settled so go to Python's `float`. This is faster than `numpy.loadtxt`, and as exact.
"""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gausskit.formats.tables.rounding import to_floats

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

_PADDING = 24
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
    if values is None and (values := _parse_free(raw, width, delimiter, decimal)) is None:
        return None
    if len(unsettled := np.flatnonzero(np.isnan(values))):
        cells = raw.translate(_standard_spelling(delimiter, decimal)).replace(b",", b" ").split()
        values[unsettled] = [float(cells[at]) for at in unsettled]
    return values.reshape(-1, width)


def _parse_aligned(
    raw: bytes, width: int, delimiter: str, decimal: str
) -> NDArray[np.float64] | None:
    """The case of ``%d``, ``%f`` and ``%e``, where a digit's place tells its weight.

    The numbers are copied side by side, flush right, and worked on one position at a time.
    """
    first = re.match(rb"-?\d++(([%b]\d++)([EeDd][-+]\d\d)?)?" % decimal.encode(), raw)
    if not first:
        return None
    tail, fraction, exponent = (len(part) for part in first.groups(b""))
    characters = np.frombuffer(b"\n" * _PADDING + raw, np.uint8)
    bounds = np.flatnonzero((characters == ord(delimiter)) | (characters == ord("\n")))
    starts, ends = bounds[_PADDING - 1 : -1] + 1, bounds[_PADDING:]
    negative = characters.take(starts) == ord("-")
    whole_digits = ends - starts - negative - tail
    whole, decimals = int(whole_digits.max()), max(fraction - 1, 0)
    if whole_digits.min() < 1 or whole + decimals > 19:
        return None
    if fraction and not (characters.take(ends - tail) == ord(decimal)).all():
        return None

    size = whole + tail
    windows = np.ndarray(len(characters) - size, f"V{size + 1}", characters, strides=1)
    positions = windows[ends - size].view(np.uint8).reshape(-1, size + 1).T.copy()
    digits = positions[[*range(whole), *range(whole + 1, whole + fraction)]] - np.uint8(ord("0"))
    places = np.arange(whole, 0, -1, dtype=np.uint8)
    digits[:whole] *= whole_digits.astype(np.uint8) >= places[:, None]
    if digits.max() > 9 or not _are_full_rows(positions[-1], width):
        return None
    shifts = np.full(len(ends), decimals)
    if exponent:
        letter, sign = positions[-5:-3]
        tens, units = positions[-3:-1] - np.uint8(ord("0"))
        small = sign == ord("-")
        is_exponent = (letter == first[3][0]) & (small | (sign == ord("+")))
        if not is_exponent.all() or max(tens.max(), units.max()) > 9:
            return None
        shifts += (tens * 10 + units).view(np.int8) * (2 * small.view(np.int8) - 1)
    return _with_signs(to_floats(_join_digits(digits), shifts), negative)


def _join_digits(digits: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """The integers that the columns spell. Going by fours keeps most of the work in 16 bits."""
    integers = np.zeros(digits.shape[1], np.uint64)
    for start in range(0, len(digits), 4):
        group = digits[start : start + 4]
        part = group[0].astype(np.uint16)
        for digit in group[1:]:
            part *= 10
            part += digit
        integers *= 10 ** len(group)
        integers += part
    return integers


def _parse_free(raw: bytes, width: int, delimiter: str, decimal: str) -> NDArray[np.float64] | None:
    """Any mix of spellings, checked by looking only at the marks: whatever is not a digit."""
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
    first_marks = np.concatenate((marks[:1], marks[1:].take(ends[:-1])))
    return _with_signs(values, first_marks == ord("-"))


def _are_full_rows(ends: NDArray[np.uint8], width: int) -> bool:
    """Whether, of the characters that end the numbers, just every `width`-th ends a line."""
    line_ends = ends == ord("\n")
    rows = np.count_nonzero(line_ends)
    return bool(rows and len(ends) == rows * width and line_ends[width - 1 :: width].all())


def _with_signs(values: NDArray[np.float64], negative: NDArray[np.bool_]) -> NDArray[np.float64]:
    np.copysign(values, 0.5 - negative, out=values)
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
) -> NDArray[np.float64]:
    """The magnitudes, with NaN for those that are left to Python."""
    scaled = np.flatnonzero(before.take(ends) >= _E)
    exponent_ends = ends.take(scaled)
    mantissa_ends = ends.copy()
    mantissa_ends[scaled] -= 1 + (before.take(exponent_ends) == _E_SIGN)
    stops = digits.take(mantissa_ends)
    lengths = stops.copy()
    lengths[1:] -= digits.take(ends[:-1])
    longest = lengths.max()

    packed = bytes(_PADDING) + raw.translate(None, _NOT_DIGITS)
    mantissas = _read_digits(packed, stops, lengths)
    if longest > 8:
        mantissas += _read_digits(packed, stops - 8, lengths - 8) * np.uint64(10**8)
    too_long = lengths > _PADDING
    if longest > 16:
        leading = _read_digits(packed, stops - 16, lengths - 16)
        too_long |= leading > 999
        mantissas += np.minimum(leading, 999) * np.uint64(10**16)
    decimals = runs.take(mantissa_ends) * (before.take(mantissa_ends) == _POINT)
    if len(scaled):
        exponent_lengths = runs.take(exponent_ends)
        too_long[scaled] |= exponent_lengths > 8
        powers = _read_digits(packed, digits.take(exponent_ends), exponent_lengths).view(np.int64)
        decimals[scaled] += np.where(marks.take(exponent_ends - 1) == ord("-"), powers, -powers)
    values = to_floats(mantissas, decimals)
    values[too_long] = np.nan
    return values


def _read_digits(
    packed: bytes, stops: NDArray[np.intp], lengths: NDArray[np.intp]
) -> NDArray[np.uint64]:
    """The last 8 digits, or all if fewer, of the integers that end at `stops` past the padding."""
    words: NDArray[np.uint64] = np.ndarray(len(packed) - 7, "<u8", packed, strides=1)
    words = words[stops + (_PADDING - 8)]
    words &= _LAST_DIGITS.take(lengths, mode="clip")
    # Each step joins neighbours: digits into pairs, pairs into fours, fours into the whole.
    for bits, keep in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        words *= np.uint64((10 ** (bits // 8) << bits) + 1)
        words >>= np.uint64(bits)
        words &= np.uint64(keep)
    return words
