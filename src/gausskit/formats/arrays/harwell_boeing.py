"""Harwell-Boeing files, of the kinds that SciPy reads."""

import io
import re
import warnings

from gausskit.formats.memory import densify, require_memory
from gausskit.formats.source import Source
from gausskit.formats.table import Contents, FormatError, Hints

# The third line gives the type and the sizes, and the fourth Fortran's formats.
_HEADER = re.compile(r".*\n[ \d]+\n([RCPIQ][SUHZR][AE])(?: +\d+){3,4} *\n *\(", re.IGNORECASE)


def recognise(source: Source) -> bool:
    return _HEADER.match(source.opening) is not None


def read(source: Source, hints: Hints) -> Contents:
    from scipy.io import hb_read

    require_memory(16 * source.expanded_size(), "its text")
    # SciPy counts characters, so it needs the header's lines at full length and the rest trimmed.
    lines = [line.rstrip() for _, text in source.blocks() for line in text.splitlines()]
    kind = lines[2][:3].upper()
    lines[0], lines[2] = lines[0][:72].ljust(80), lines[2][:56].ljust(69) + "0"
    text = "\n".join(lines).rstrip()
    try:
        if kind == "RUA" and not re.search(r"[EeDd][-+]\d\d+$", text[-9:]):
            raise ValueError("its last value lacks its exponent")
        with warnings.catch_warnings(action="ignore"):  # about the type of SciPy's result
            sparse = hb_read(io.StringIO(text))
        sparse.check_format(full_check=True)
    except Exception as error:  # SciPy raises many kinds
        cause = str(error).partition("\n")[0]
        raise FormatError(
            f"it is a Harwell-Boeing file of type {kind} that SciPy cannot read "
            f"({cause}). Only RUA and IUA with no right-hand side are read; "
            "fetch or save the matrix as Matrix Market"
        ) from None
    return Contents(densify(sparse.astype(float)))
