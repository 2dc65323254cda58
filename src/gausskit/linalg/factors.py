"""Factors that are kept for further use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gausskit.device.interop import NUMPY, Home, home_of, uncompiled
from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends import in_order_of, is_lazy
from gausskit.linalg.keywords import Trans, trans_of
from gausskit.linalg.results import SlogdetResult
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.plan import plan_for
from gausskit.linalg.run.work import work_of
from gausskit.linalg.shapes import Shape


class KeptFactors:
    """The factors of a matrix or a batch.

    They stay on their device, and do not depend on the input any more. Results are the kind of
    array that was factored, unless ``b`` is a device array.

    Attributes
    ----------
    shape, dtype
        Those of the matrices, after promotion.
    status
        A :class:`Status` for each matrix, as int8.
    rcond
        An estimate of each matrix's reciprocal condition number in the 1-norm.
    device
        Where the factors are, as ``device=`` would name it.
    """

    shape: Shape
    dtype: np.dtype[Any]
    status: Any
    rcond: Any
    device: str

    def __init__(self, a: Any, operation: Operation, options: Options) -> None:
        if is_lazy(a):
            raise TypeError("factors cannot be kept for a Dask array. Use solve, or .compute() it.")
        self._home, self._labels = home_of(a), split_labels(a)[1:]
        self._operation = operation
        self._options = Options(options.strict, stabilises=options.stabilises)
        (self.status, self.rcond), plan, factors = call.run(operation, [a], options)
        self._place, self.device = plan.place, plan.place.name
        self.shape, self.dtype = plan.work.operands[0][0], plan.work.dtype
        # An empty array has no factors, and stands for itself.
        self._factors: Any = factors or np.empty(self.shape, self.dtype)
        if factors:
            factors.is_kept = True

    @uncompiled
    def solve(self, b: Any, trans: Trans = "N") -> Any:
        """Solve ``a @ x = b``, with the shapes and broadcasting of :func:`gausskit.solve`.

        ``b`` may be complex for real factors, but not of a higher precision than theirs. ``trans``
        is ``"T"`` or 1 for the transpose of ``a``, and ``"C"`` or 2 for its adjoint.
        """
        if is_lazy(b):
            raise TypeError("kept factors cannot take a Dask array. Use solve, or .compute() it.")
        home = home_of(b)
        if home is NUMPY:
            home = self._home
        elif home.device is not None:
            home.choose(self._place.device or "host")
        trans = trans_of(trans)
        b = home.view(in_order_of(self._labels[trans != "N"], b))
        return self._run("solve", home, b, trans=trans)[0]

    @uncompiled
    def inv(self) -> Any:
        """The inverse. :func:`gausskit.inv` is quicker if nothing else is wanted of the factors."""
        return self._run("inv", self._home)[0]

    @uncompiled
    def slogdet(self) -> SlogdetResult:
        """As :func:`gausskit.slogdet`."""
        return SlogdetResult(*self._run("slogdet", self._home)[:2])

    @uncompiled
    def det(self) -> Any:
        """As :func:`gausskit.det`."""
        return self._run("det", self._home)[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.dtype} {self.shape} on {self.device}>"

    def _run(self, name: Any, home: Home, *b: Any, trans: Any = "N") -> list[Any]:
        operands = [self._factors, *b]
        work = work_of(self._operation._replace(name=name, trans=trans), operands)
        if work.dtype.char.lower() != self.dtype.char.lower():
            raise TypeError(
                f"the factors are {self.dtype}, too coarse for a right-hand side of {b[0].dtype}. "
                "Convert that to single precision, or factor in double."
            )
        return call.run_plan(plan_for(self._place, work), home, operands, self._options)[0]


class LUFactors(KeptFactors):
    """Pivoted LU factors, from :func:`lu_factor` or :func:`lu_factor_ex`."""


class CholeskyFactors(KeptFactors):
    """Cholesky factors, from :func:`cho_factor` or :func:`cho_factor_ex`.

    They unpack as SciPy's pair, ``c, lower``. Their ``rcond`` is that of the matrices scaled to a
    unit diagonal.
    """

    def __iter__(self) -> Iterator[Any]:
        return iter((self[0], self[1]))

    @uncompiled
    def __getitem__(self, index: int) -> Any:
        return self._operation.lower if (0, 1)[index] else self._run("cholesky", self._home)[0]
