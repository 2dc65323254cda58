"""PyTorch's own operators, done by gausskit, with PyTorch's layouts.

Each function stands in for a backend's kernel, under autograd and every other transform, which go
on working because the factors that they save are true ones. It returns a verdict on each matrix
and the operator's outputs, or raises ``DeclinedError``. Matrices that have no answer are left to
PyTorch afterwards, so its errors, ``info`` codes and infinities are its own.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gausskit.device.interop import Viewed
from gausskit.device.interop.torch import is_captured, viewed
from gausskit.errors import DeviceError
from gausskit.linalg import gradients
from gausskit.linalg.cholesky import Cholesky
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.keywords import substituting
from gausskit.linalg.lu import LU
from gausskit.linalg.qr import LeastSquares
from gausskit.linalg.run import call
from gausskit.linalg.run.call import Options
from gausskit.linalg.run.reuse import Reusable

TYPES = torch.float32, torch.float64, torch.complex64, torch.complex128
_FACTORING = Operation("factor", LU)

Verdict = tuple[Any, tuple[Any, ...]]


class DeclinedError(Exception):
    """PyTorch should have this call."""


def _require(condition: Any) -> None:
    if not condition:
        raise DeclinedError


def _views(*tensors: Any) -> list[Viewed]:
    """Whatever is irregular is PyTorch's to complain of."""
    first = tensors[0]
    _require(first.dtype in TYPES)
    for x in tensors:
        _require(x.dtype == first.dtype and x.device == first.device and x.ndim > 1 and x.numel())
    return [*map(viewed, tensors)]


def _run(operation: Operation, options: Options, *tensors: Any) -> list[Any]:
    return call.run(operation, _views(*tensors), options)[0]


def _by_columns(x: Any) -> Any:
    return x.mT.contiguous().mT if x.ndim > 1 else x


def _no_info(a: Any) -> Any:
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)


def _is_vector(a: Any, b: Any) -> bool:
    return bool(b.ndim == 1 or b.shape == a.shape[:-1])


def find_transposers() -> set[str]:
    """The operators that save a copy by factoring a real transpose. Releases differ."""
    a, aten = (
        torch.tensor([[2.0, 1.0], [0.0, 2.0]], dtype=torch.float64, device="cpu"),
        torch.ops.aten,
    )
    factors = {
        "_linalg_solve_ex": aten._linalg_solve_ex(a, a)[1],
        "_linalg_det": aten._linalg_det(a)[1],
        "_linalg_slogdet": aten._linalg_slogdet(a)[2],
    }
    return {name for name, lu in factors.items() if not lu[0, 1]}


class Operators:
    def __init__(self, device: Any, transposers: set[str]) -> None:
        self.device = device
        self._options, self._transposers = Options(False, device), transposers

    def _factor(self, a: Any) -> tuple[Reusable, Any, Any]:
        (view,) = _views(a)
        kept = Reusable.of(_FACTORING, view, self._options)
        lu, swaps = kept.as_arrays(view.home, transposed=True)
        return kept, lu.mT, swaps

    def _is_turned(self, name: str, a: Any) -> bool:
        return bool(a.is_contiguous() and not a.is_complex() and name in self._transposers)

    def _divide(self, kept: Reusable, b: Any, trans: str, left: bool) -> tuple[Any, Any]:
        (side,) = _views(b if left else b.mT)
        x, status, _ = kept.run("solve", side.home, [side.operand], trans, self._options)
        return status, x if left else x.mT

    def _linalg_solve_ex(
        self, a: Any, b: Any, *, left: bool = True, check_errors: bool = False
    ) -> Verdict:
        is_vector, is_turned = _is_vector(a, b), self._is_turned("_linalg_solve_ex", a)
        _require((left or not is_vector) and a.dtype == b.dtype and a.device == b.device)
        kept, lu, swaps = self._factor(a.mT if is_turned else a)
        status, x = self._divide(
            kept, b[..., None] if is_vector else b, "NT"[is_turned == left], left
        )
        x = x[..., 0] if is_vector else x
        return status, (_by_columns(x) if left else x.contiguous(), lu, swaps, _no_info(a))

    def linalg_lu_factor_ex(
        self, a: Any, *, pivot: bool = True, check_errors: bool = False
    ) -> Verdict:
        _require(pivot)
        kept, lu, swaps = self._factor(a)
        return kept.status, (lu, swaps, _no_info(a))

    def linalg_lu(self, a: Any, *, pivot: bool = True) -> Verdict:
        status, (lu, swaps, _) = self.linalg_lu_factor_ex(a, pivot=pivot)
        return status, tuple(torch.lu_unpack(lu, swaps))

    def linalg_lu_solve(
        self, lu: Any, swaps: Any, b: Any, *, left: bool = True, adjoint: bool = False
    ) -> Verdict:
        _require(
            swaps.dtype == torch.int32
            and swaps.shape == lu.shape[:-1]
            and swaps.device == lu.device
        )
        factors, shape = _views(lu, b)[0], (*lu.shape[:-2], 1, 1)
        verdicts = (
            lu.new_zeros(shape, dtype=torch.int8),
            lu.new_ones(shape, dtype=lu.dtype.to_real()),
        )
        arrays = [*map(viewed, verdicts), factors, viewed(swaps[..., None])]
        kept = Reusable.from_arrays(_FACTORING, arrays, self._options.device)
        if adjoint and not left:
            status, x = self._divide(kept, b.conj(), "N", left)
            return status, (x.conj_physical().contiguous(),)
        status, x = self._divide(kept, b, "C" if adjoint else "N" if left else "T", left)
        return status, (_by_columns(x) if left else x.contiguous(),)

    def _determinant(self, name: str, a: Any) -> Verdict:
        kept, lu, swaps = self._factor(a.mT if self._is_turned(f"_linalg_{name}", a) else a)
        *values, _ = kept.run(name, viewed(a).home, [], "N", self._options)
        return kept.status, (*values, lu, swaps)

    def _linalg_det(self, a: Any) -> Verdict:
        return self._determinant("det", a)

    def _linalg_slogdet(self, a: Any) -> Verdict:
        return self._determinant("slogdet", a)

    def linalg_inv_ex(self, a: Any, *, check_errors: bool = False) -> Verdict:
        x, status, _ = _run(Operation("inv", LU), self._options, a)
        return status, (_by_columns(x), _no_info(a))

    def linalg_cholesky_ex(
        self, a: Any, *, upper: bool = False, check_errors: bool = False
    ) -> Verdict:
        # The other factor of the transpose lies in memory as PyTorch wants this one.
        x, status, _ = _run(
            Operation("cholesky", Cholesky, None, "hermitian", upper), self._options, a.mT
        )
        return status, (x.mT, _no_info(a))

    def cholesky_solve(self, b: Any, factor: Any, upper: bool = False) -> Verdict:
        x, status, _ = _run(
            substituting("hermitian", not upper, "N", False), self._options, factor, b
        )
        return status, (_by_columns(x),)

    def cholesky_inverse(self, factor: Any, upper: bool = False) -> Verdict:
        identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        status, (x,) = self.cholesky_solve(identity, factor, upper)
        # PyTorch's is exactly Hermitian.
        return status, (_by_columns((x + x.mH) / 2),)

    def linalg_solve_triangular(
        self, a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False
    ) -> Verdict:
        operation = substituting("triangular", not upper, "N" if left else "T", unitriangular)
        x, status, _ = _run(operation, self._options, a, b if left else b.mT)
        x = x if left else x.mT
        return status, (x.contiguous() if a.is_conj() and a.mT.is_contiguous() else _by_columns(x),)

    def triangular_solve(
        self,
        b: Any,
        a: Any,
        upper: bool = True,
        transpose: bool = False,
        unitriangular: bool = False,
    ) -> Verdict:
        operation = substituting("triangular", not upper, "T" if transpose else "N", unitriangular)
        x, status, _ = _run(operation, self._options, a, b)
        copy = a.expand(*x.shape[:-1], -1).mT.clone(memory_format=torch.contiguous_format).mT
        return status, (_by_columns(x), copy)

    def linalg_lstsq(
        self, a: Any, b: Any, rcond: float | None = None, *, driver: str | None = None
    ) -> Verdict:
        """Not for the drivers that give singular values, or for the caller's own cutoff."""
        driver = driver or ("gels" if a.is_cuda else "gelsy")
        _require(driver == "gels" or (driver == "gelsy" and a.is_cpu and rcond is None))
        is_vector, (m, n), real = _is_vector(a, b), a.shape[-2:], a.dtype.to_real()
        b = b[..., None] if is_vector else b
        _require(a.ndim == b.ndim and (driver == "gels" or a.shape[:-2] == b.shape[:-2]))
        x, squares, rank, status, conditioning = _run(
            Operation("lstsq", LeastSquares), self._options, a, b
        )
        if driver == "gelsy":
            # It cuts the rank by the conditioning of the matrix as it is given, and ours is scaled.
            lengths = torch.linalg.vector_norm(a, dim=-2 if m >= n else -1)
            least = 16 * max(m, n) * torch.finfo(real).eps
            status = torch.where(
                conditioning * lengths.amin(-1) > least * lengths.amax(-1), status, 2
            )
        nothing = a.new_empty(0, dtype=real)
        return status, (
            x[..., 0] if is_vector else _by_columns(x),
            squares if driver == "gels" and m > n else nothing.clone(),
            rank.long() if driver == "gelsy" else nothing.long(),
            nothing,
        )


def is_plain_autograd(tensor: Any) -> bool:
    """Whether nothing follows a tensor but, perhaps, the backward pass."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
        or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or is_captured(tensor)
    )


def _is_small_and_real(a: Any) -> bool:
    return bool(
        torch.is_grad_enabled()
        and a.dtype in TYPES[:2]
        and a.numel()
        and a.shape[-1] <= gradients.LARGEST_ORDER
        and is_plain_autograd(a)
    )


class SmallCholesky(torch.autograd.Function):  # type: ignore[misc]
    """Real factors whose backward pass is one kernel, where PyTorch's has a dozen."""

    @staticmethod
    def suits(a: Any, **_: Any) -> bool:
        return _is_small_and_real(a)

    @staticmethod
    def forward(context: Any, run: Callable[..., Any], options: Any, device: Any, a: Any) -> Any:
        triangle, info = run(a, **options)
        context.save_for_backward(triangle)
        context.upper, context.device = options.get("upper", False), device
        context.set_materialize_grads(False)
        return triangle, info

    @staticmethod
    def backward(context: Any, given: Any, _: Any) -> tuple[Any, ...]:
        (triangle,) = context.saved_tensors
        if given is not None:
            given = _pulled_back(triangle, given, context.upper, context.device)
        return None, None, None, given


class SmallSubstitution(torch.autograd.Function):  # type: ignore[misc]
    """Real triangles with one column each. PyTorch gives their outer products to cuBLAS."""

    @staticmethod
    def suits(a: Any, b: Any, *, left: bool = True, **_: Any) -> bool:
        is_column = left and b.shape == (*a.shape[:-1], 1)
        return is_column and _is_small_and_real(a) and is_plain_autograd(b)

    @staticmethod
    def forward(context: Any, run: Callable[..., Any], options: Any, _: Any, a: Any, b: Any) -> Any:
        x = run(a, b, **options)
        context.save_for_backward(a, x)
        context.upper, context.unit = options["upper"], options.get("unitriangular", False)
        return x

    @staticmethod
    def backward(context: Any, given: Any) -> tuple[Any, ...]:
        (a, x), upper, unit = context.saved_tensors, context.upper, context.unit
        of_b = torch.linalg.solve_triangular(a.mT, given, upper=not upper, unitriangular=unit)
        of_a = -of_b * x.mT
        return None, None, None, of_a.triu(int(unit)) if upper else of_a.tril(-unit), of_b


def _pulled_back(triangle: Any, given: Any, upper: bool, device: Any) -> Any:
    if not torch.is_grad_enabled() and is_plain_autograd(given):
        with suppress(DeviceError, ValueError):
            views = viewed(triangle), viewed(given)
            return gradients.of_cholesky(*views, lower=not upper, device=device, mirrors=True)
    low, given = (triangle.mT, given.mT) if upper else (triangle, given)
    inside = (low.mT @ given.tril()).tril()
    inside = torch.linalg.solve_triangular(low.mT, inside + inside.tril(-1).mT, upper=True)
    return torch.linalg.solve_triangular(low, inside, upper=False, left=False) / 2
