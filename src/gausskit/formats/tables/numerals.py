"""What one cell says: a number in somebody's spelling, a spoilt number, or a word."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from gausskit.formats.messages import option, quote
from gausskit.formats.table import FormatError


class Quoted(str):
    """A cell in quotes, or a spreadsheet's text cell: maybe a label, even if it is all digits."""


class Stored(str):
    """A spreadsheet's own number, spelled by Python, to which no decimal mark applies."""


class Kind(Enum):
    EMPTY = auto()
    NUMBER = auto()
    SPOILT = auto()  # stands where a number should, so it is never evidence of a label
    WORD = auto()


_SPACES = " '’\u00a0\u2009\u202f"
_ASCII_SIGNS = str.maketrans(
    "\u2212\u2010\u2011\u2013\ufe63\uff0d\uff0e", "------.", "\u200b\ufeff"
)


def _style(point: str, group: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """The grammar of numbers with these marks, and their translation to Python's spelling."""
    whole = rf"(?:[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})++|(?:[{_SPACES}]\d{{3}})++)|\d++)"
    mantissa = rf"(?:{whole}(?:[{point}]\d*+)?|[{point}]\d++)"
    # Fortran prints 2.0Q+01, whereas 2020Q1 and 1Q20 are quarters of a year.
    real = rf"(?!\d++q\d)(?:{mantissa}(?:[edq][+-]?\d++)?|inf(?:inity)?|nan)"
    imag = rf"(?P<imag>(?:\+?-|\+)? *+{real}(?=\*?[ij])|[+-] *+(?=[ij]))\*?(?:im|[ij])"
    both = rf"(?:(?P<real>[+-]?{real}) *+(?=[+-]))?{imag}"
    # Fortran leaves the E out of an exponent of three digits.
    bare = rf"(?P<mantissa>[+-]?\d?[{point}]\d{{3,}}+)(?P<exponent>[+-][1-3]\d\d)"
    number = rf"(?P<alone>[+-]?{real})|(?P<open>\( *+)?{both}(?(open) *+\))|{bare}"
    return re.compile(number, re.I), str.maketrans(f"{point}dDqQ", ".eeee", _SPACES + group)


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}

# Every language has its own, in capitals: #DIV/0!, #N/B, #ДЕЛ/0!, #YOK.
_CAPITAL = r"[^\W\d_a-z]"
SPREADSHEET_ERROR = (
    rf"#(?:N/[A-Z]|NV|NA\b|#+(?![^,;\t])|[¡¿]?{_CAPITAL}(?:{_CAPITAL}|[/0_.])++"
    r"(?:[!?]|(?=[,;\t]-?\d)))"
)
_AMOUNT = r"[-+−]?\d[\d.,]*+(?:e[-+]?\d++)?"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|(?-i:USD|EUR|GBP|CHF|JPY))"
_SPOILT = re.compile(
    rf"(?-i:{SPREADSHEET_ERROR})|n/?a|n\.a\.|<na>|null|none|missing|true|false|[-—?.*]++"
    rf"|(?:[-+('<>~≈=]\s*+|{_CURRENCY}\s*+){{1,3}}{_AMOUNT}\)?"
    rf"|{_AMOUNT}\s?(?:[-%*]|{_CURRENCY})|{_AMOUNT}/\d++"
    # Other programs' numbers: Fortran's 2*0.5, 1+j2, 1/2 + I/3, 1,23,456, 1.5×10^3 and 1.#INF.
    rf"|\d++\*{_AMOUNT}|{_AMOUNT}[-+][ij]\*?{_AMOUNT}"
    r"|(?-i:(?=.*[*/])[-+(]*+\d[-+*/^(). \d]*+I[-+*/^(). \d]*+)"
    rf"|-?\d\d?(?:,\d\d)+,\d{{3}}(?:\.\d++)?|{_AMOUNT} ?(?:[×x*] ?10|\*)\^{_AMOUNT}"
    r"|-?1\.#\w++|Err:\d{3}"
    # A letter typed or scanned for a digit, as in 2O.5. O2 and I.1 are names.
    r"|(?-i:[-+]?(?:\d[\dOoIl]*+|[Ol](?=[.,]\d))(?:[.,][\dOoIl]*+)?)",
    re.IGNORECASE,
)
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def parse_number(cell: str, decimal: str = ".") -> float | complex | None:
    """The value of a cell that uses this decimal mark, or None if it is no number."""
    if (decimal == "." or "." not in cell or isinstance(cell, Stored)) and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    grammar, spelling = _STYLES[decimal]
    match = grammar.fullmatch(cell if cell.isascii() else cell.translate(_ASCII_SIGNS))
    if match is None:
        return None
    try:
        if match["alone"]:
            return float(match["alone"].translate(spelling))
        if match["mantissa"]:
            return float(f"{match['mantissa'].translate(spelling)}e{match['exponent']}")
        real, imag = (part.translate(spelling) for part in (match["real"] or "0", match["imag"]))
        imag = imag + "1" if imag in ("+", "-") else imag.removeprefix("+")
        return complex(float(real), float(imag))
    except ValueError:  # Unicode's case folding lets "ınf" match
        return None


def is_number(cell: str) -> bool:
    return parse_number(cell) is not None or parse_number(cell, ",") is not None


def is_integer(cell: str) -> bool:
    """Whether the cell is a whole number written without a point, as codes and sizes are."""
    return _INTEGER.fullmatch(cell) is not None


def classify(cell: str) -> Kind:
    if not cell:
        return Kind.EMPTY
    if is_number(cell):
        return Kind.NUMBER
    return Kind.SPOILT if _SPOILT.fullmatch(cell.translate(_ASCII_SIGNS)) else Kind.WORD


def find_decimal(cells: Iterable[tuple[int, str]], delimiter: str | None) -> str | None:
    """The decimal mark, from the first (line, cell) that only one mark explains.

    None means that no cell shows it and that a point is safe to assume.
    """
    doubtful: dict[str, tuple[int, str]] = {}
    whole_numbers = False
    for line, cell in cells:
        if "." not in cell and "," not in cell:
            whole_numbers = whole_numbers or (cell != "0" and is_integer(cell))
        elif not isinstance(cell, Stored):
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
            if marks:
                doubtful.setdefault("," if "," in cell else ".", (line, cell))
    # Points group thousands in the countries whose spreadsheets write semicolons. Their tabbed
    # text shows it by having no point in the smaller numbers.
    points_may_group = delimiter == ";" or (delimiter == "\t" and whole_numbers)
    if found := doubtful.get(",") or (doubtful.get(".") if points_may_group else None):
        line, cell = found
        raise FormatError(
            f"line {line}: {quote(cell)} may be {parse_number(cell, '.'):g} or "
            f"{parse_number(cell, ','):g}, and no other cell shows which; pass "
            f"{option('decimal', '.')} for the first or {option('decimal', ',')} for the second"
        )
    return None
