"""Factors that are kept for further use."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from gausskit.device.interop import NUMPY, TransformedError, home_of, uncompiled
from gausskit.labels import split_labels
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends import in_order_of, is_lazy
from gausskit.linalg.frontends.derivatives import Framework, StepRequest, device_name
from gausskit.linalg.frontends.routing import callers_error, framework_for
from gausskit.linalg.keywords import Trans, trans_of
from gausskit.linalg.results import SlogdetResult
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.reuse import Reusable
from gausskit.linalg.shapes import Shape, working_type


class KeptFactors:
    """The factors of a matrix or a batch.

    They stay on their device, and do not depend on the input any more. Results are the kind of
    array that was factored, unless ``b`` is a device array.

    Attributes
    ----------
    shape, dtype
        Those of the matrices, after promotion.
    status
        A `Status` for each matrix, as int8.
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
    # The leaves and the constant that JAX made this copy from, if it did.
    _flat: tuple[Any, KeptFactors] | None = None

    def __init__(self, a: Any, operation: Operation, options: Options) -> None:
        if is_lazy(a):
            raise TypeError("factors cannot be kept for a Dask array. Use solve, or .compute() it.")
        self._labels, self._operation = split_labels(a)[1:], operation
        self._options = Options(options.strict, stabilises=options.stabilises)
        self._kept: Reusable | None = None
        # Set if a framework is following the matrix, and so must follow each use of the factors:
        # the framework, the matrix, and if that has no values yet, its factors as arrays.
        self._followed: tuple[Framework, Any, Sequence[Any]] | None = None
        if "jax" in sys.modules:
            _make_pytree(type(self))  # type: ignore[arg-type]
        try:
            self._factor(a, options)
        except np.linalg.LinAlgError as error:
            raise callers_error(error, [a]) from None

    def _factor(self, a: Any, options: Options) -> None:
        operation = self._operation
        try:
            self._home = home_of(a)
            self._hold(Reusable.of(operation, a, options))
            return
        except TransformedError as error:
            framework = framework_for(error)
        self.shape, self.dtype = tuple(np.shape(a)), working_type(framework.dtype_of(a))
        a = framework.converted(a, self.dtype, [a]) * 1  # A copy, as the caller's may change.
        request = StepRequest(operation, options)
        arrays: Sequence[Any] = ()
        framework.check(request, [self.shape], self.dtype)
        if kept := framework.keep(request, a):
            self._hold(kept)
        else:
            self.status, self.rcond, arrays = framework.factor(request, a)
            self._options = self._options._replace(device=options.device)
            self.device = device_name(options)
        self._followed = framework, a, arrays

    def _hold(self, kept: Reusable) -> None:
        self._kept, self.shape, self.dtype = kept, kept.shape, kept.dtype
        self.status, self.rcond, self.device = kept.status, kept.rcond, kept.place.name

    @uncompiled
    def solve(self, b: Any, trans: Trans = "N") -> Any:
        """Solve ``a @ x = b``, with the shapes and broadcasting of `gausskit.solve`.

        ``b`` may be complex for real factors, but not of a higher precision than theirs. ``trans``
        is ``"T"`` or 1 for the transpose of ``a``, and ``"C"`` or 2 for its adjoint.
        """
        if is_lazy(b):
            raise TypeError("kept factors cannot take a Dask array. Use solve, or .compute() it.")
        trans = trans_of(trans)
        return self._run("solve", in_order_of(self._labels[trans != "N"], b), trans=trans)[0]

    @uncompiled
    def inv(self) -> Any:
        """The inverse. `gausskit.inv` is quicker if nothing else is wanted of the factors."""
        return self._run("inv")[0]

    @uncompiled
    def slogdet(self) -> SlogdetResult:
        """As `gausskit.slogdet`."""
        return SlogdetResult(*self._run("slogdet")[:2])

    @uncompiled
    def det(self) -> Any:
        """As `gausskit.det`."""
        return self._run("det")[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.dtype} {self.shape} on {self.device}>"

    def _run(self, name: Any, *b: Any, trans: Any = "N") -> list[Any]:
        if self._followed:
            framework, a, arrays = self._followed
        elif self._kept is None:
            raise TypeError(
                "factors that were made outside JAX's transforms cannot be split along their "
                "batch. Make them under jax.jit, or give their solve the whole batch."
            )
        else:
            try:
                home = home_of(*b)
                home = self._home if home is NUMPY else home
                return self._kept.run(name, home, [*map(home.view, b)], trans, self._options)
            except TransformedError as error:
                if not b:
                    raise
                framework, a, arrays = framework_for(error), None, []
        operation = self._operation._replace(name=name)
        request = StepRequest(operation, self._options, self._kept)
        return framework.follow(request, [a, *b], arrays if b else [], trans)


@cache
def _make_pytree(kind: type[KeptFactors]) -> None:
    """Factors that JAX has traced are arrays. Any others are a constant."""

    def flatten(factors: KeptFactors) -> tuple[Any, Any]:
        if factors._kept or not factors._followed:
            # A batch has a stand-in leaf, which shows whether a transform has tried to split it.
            batch = factors.shape[:-2]
            return factors._flat or ([np.broadcast_to(np.float32(0), batch)] * bool(batch), factors)
        framework, a, arrays = factors._followed
        constants = factors._operation, factors._options, factors.dtype, factors.device, framework
        return (a, arrays, factors.status, factors.rcond), constants

    def unflatten(constants: Any, leaves: Any) -> Any:
        if isinstance(constants, KeptFactors):
            same, batch = copy.copy(constants), constants.shape[:-2]
            same._flat = leaves, constants
            if any(getattr(leaf, "shape", batch) != batch for leaf in leaves):
                same._kept = same._followed = None
            return same
        factors, (a, arrays, status, rcond) = object.__new__(kind), leaves
        factors._operation, factors._options, factors.dtype, factors.device, framework = constants
        factors._followed, factors._kept, factors._labels = (
            (framework, a, arrays),
            None,
            (None, None),
        )
        factors.shape, factors.status, factors.rcond = getattr(a, "shape", ()), status, rcond
        return factors

    sys.modules["jax"].tree_util.register_pytree_node(kind, flatten, unflatten)


class LUFactors(KeptFactors):
    """Pivoted LU factors, from `lu_factor` or `lu_factor_ex`.

    They stay on their device, and have the attributes ``shape``, ``dtype``, ``status``, ``rcond``
    and ``device``.
    """


class CholeskyFactors(KeptFactors):
    """Cholesky factors, from `cho_factor` or `cho_factor_ex`.

    They have the attributes of `LUFactors`, and unpack as SciPy's pair, ``c, lower``. Their
    ``rcond`` is that of the matrices scaled to a unit diagonal.
    """

    def __iter__(self) -> Iterator[Any]:
        return iter((self[0], self[1]))

    @uncompiled
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(self[place] for place in range(2)[index])
        return self._operation.lower if (0, 1)[index] else self._run("cholesky")[0]
