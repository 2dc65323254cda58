"""SciPy's keywords, as operations."""

from functools import lru_cache
from typing import Any, Literal

from gausskit.linalg.cholesky import Cholesky, Triangular
from gausskit.linalg.factorisation import Method, Operation, Precision, Structure
from gausskit.linalg.lu import LU

Trans = Literal["N", "T", "C", 0, 1, 2]

# The last is the triangle that is read, where the name settles it.
_ASSUMPTIONS: dict[str | None, tuple[type[Method], Structure, bool | None]] = {
    **dict.fromkeys((None, "gen", "general", "banded"), (LU, "general", True)),
    **dict.fromkeys(("pos", "positive definite"), (Cholesky, "hermitian", None)),
    **dict.fromkeys(("sym", "symmetric"), (LU, "symmetric", None)),
    **dict.fromkeys(("her", "hermitian"), (LU, "hermitian", None)),
    "diagonal": (LU, "diagonal", True),
    "tridiagonal": (LU, "tridiagonal", True),
    "lower triangular": (LU, "triangular", True),
    "upper triangular": (LU, "triangular", False),
}
_TRANS: dict[Any, Literal["N", "T", "C"]] = {"N": "N", "T": "T", "C": "C", 0: "N", 1: "T", 2: "C"}


@lru_cache(maxsize=256)
def assuming(
    name: Any,
    precision: Precision = None,
    assume_a: str | None = None,
    lower: bool = False,
    transposed: bool = False,
    equilibrate: bool = False,
) -> Operation:
    if assume_a not in _ASSUMPTIONS:
        known = ", ".join(map(repr, _ASSUMPTIONS))
        raise ValueError(f"assume_a must be one of {known}, not {assume_a!r}")
    method, structure, own = _ASSUMPTIONS[assume_a]
    # Cholesky's answer and verdict are the same in any units.
    scales = bool(equilibrate) and method is LU
    operation = Operation(name, method, precision, structure, equilibrate=scales)
    return _turned(operation, lower if own is None else own, "T" if transposed else "N")


@lru_cache(maxsize=64)
def substituting(structure: Structure, lower: bool, trans: Trans, unit: bool) -> Operation:
    operation = Operation("solve", Triangular, None, structure, unit=bool(unit))
    return _turned(operation, lower, trans)


def trans_of(trans: Trans) -> Literal["N", "T", "C"]:
    if trans not in _TRANS:
        raise ValueError(f"trans must be 'N', 'T' or 'C', or else 0, 1 or 2, not {trans!r}")
    return _TRANS[trans]


def _turned(operation: Operation, lower: bool, trans: Trans) -> Operation:
    trans = trans_of(trans)
    return operation._replace(lower=bool(lower) == (trans == "N"), trans=trans)
