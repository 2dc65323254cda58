"""The numbers that a user gives: constant, or varying in time."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gausskit.heat.problem.fields import HostArray, fetch

# No period is likely to hit all of these.
SAMPLED_SHARES = np.sqrt(np.arange(8) / 7)


def finite_number(name: str, value: Any) -> float:
    """`value` as a float, or an error that names it."""
    if type(value) is float and math.isfinite(value):
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def finite_values(name: str, value: Any) -> Any:
    """A float, or a float64 copy on the host of an array of any library."""
    if (isinstance(value, float | str) or not isinstance(value, Sequence)) and len(
        getattr(value, "shape", ())
    ) == 0:
        return finite_number(name, value)
    values = fetch(value)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return values.astype(np.float64)


class Term(NamedTuple):
    """``weight * signal(t)[index]``, where `weight` and `index` are numbers or arrays."""

    signal: Signal
    weight: Any = 1.0
    index: Any = 0


class Varying:
    """A constant and some terms. Arithmetic with numbers and arrays makes another."""

    # NumPy and CuPy then leave ``array * series`` to us.
    __array_ufunc__ = None

    def __init__(self, constant: Any, terms: Sequence[Term]) -> None:
        self._constant, self._terms = constant, tuple(terms)

    def __mul__(self, pattern: Any) -> Varying:
        pattern = finite_values("a factor of a Series", pattern)
        terms = [term._replace(weight=term.weight * pattern) for term in self._terms]
        return Varying(self._constant * pattern if np.any(self._constant) else 0.0, terms)

    def __add__(self, other: Any) -> Varying:
        constant, terms = split(varying_values("what is added to a Series", other))
        return Varying(self._constant + constant, (*self._terms, *terms))

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> Varying:
        return self * -1

    def __sub__(self, other: Any) -> Varying:
        return -(-self).__add__(other)

    def __rsub__(self, other: Any) -> Varying:
        return (-self).__add__(other)

    def __truediv__(self, pattern: Any) -> Varying:
        return self.__mul__(1 / pattern)


class Series(Varying):
    """A quantity that is given at some times, for an ambient, a temperature, a flux or a source.

    It may be multiplied by a number or by an array, such as the cells that a power heats, and added
    to others.

    Parameters
    ----------
    times : array
        Increasing. They must cover the run, which starts at 0.
    values : array
        One for each time.
    held : bool
        Keep each value until the next time, and the last for as long as the one before. By default
        the quantity is linear between the times.

    Examples
    --------
    >>> Series([0, 10], [20, 30])(2.5)
    22.5
    """

    def __init__(self, times: Any, values: Any, *, held: bool = False) -> None:
        super().__init__(0.0, [Term(self)])
        self.times, self.held = finite_values("the times of a Series", times), bool(held)
        self.values = finite_values("the values of a Series", values)
        if (
            np.ndim(self.times) != 1
            or np.shape(self.values) != self.times.shape
            or len(self.times) < 2
        ):
            raise ValueError(
                f"a Series needs two or more times and a value for each, but their shapes are "
                f"{np.shape(self.times)} and {np.shape(self.values)}"
            )
        if (stalls := np.flatnonzero(np.diff(self.times) <= 0)).size:
            before, after = self.times[stalls[0] : stalls[0] + 2]
            raise ValueError(
                f"the times of a Series must increase, but {after:g} follows {before:g} at index "
                f"{stalls[0] + 1}; for a sudden change, use held=True"
            )

    def __call__(self, t: Any) -> Any:
        """The value at a time, or at each of an array of them."""
        if self.held:
            values = self.values[np.maximum(np.searchsorted(self.times, t, "right") - 1, 0)]
        else:
            values = np.interp(t, self.times, self.values)
        return values if np.ndim(t) else float(values)

    def __repr__(self) -> str:
        return f"Series({len(self.times)} values from t = {self.times[0]:g} to {self.times[-1]:g})"


class Function:
    """A user's function of time, whose values are checked. It gives a number or an array."""

    def __init__(self, name: str, function: Callable[[float], Any]) -> None:
        self._name, self._function = name, function
        first = function(0.0)
        self.shape = np.shape(finite_values(f"{name} at t = 0", first))
        self.eps = float(
            np.finfo(np.float32 if "32" in str(getattr(first, "dtype", "")) else float).eps
        )

    def __call__(self, times: HostArray) -> HostArray:
        rows = np.empty((len(times), math.prod(self.shape)))
        for row, t in zip(rows, times.tolist(), strict=True):
            values = finite_values(f"{self._name} at t = {t:g}", self._function(t))
            if np.shape(values) != self.shape:
                raise ValueError(
                    f"{self._name} has shape {np.shape(values)} at t = {t:g}, but {self.shape} at "
                    "t = 0; the function must always give the same shape"
                )
            row[:] = np.ravel(values)
        return rows


Signal: TypeAlias = Series | Function


def varying_values(name: str, value: Any) -> Any:
    """As `finite_values`, but a `Varying` passes, and a function of time becomes one."""
    if isinstance(value, Varying):
        return value
    if not callable(value):
        return finite_values(name, value)
    signal = Function(name, value)
    index = np.arange(math.prod(signal.shape)).reshape(signal.shape) if signal.shape else 0
    return Varying(0.0, [Term(signal, 1.0, index)])


def split(value: Any) -> tuple[Any, tuple[Term, ...]]:
    """The constant part, and the terms."""
    return (value._constant, value._terms) if isinstance(value, Varying) else (value, ())


def changed(value: Any, change: Callable[[HostArray], HostArray]) -> Any:
    """A number, an array or a `Varying`, with each of its arrays changed."""
    if not isinstance(value, Varying):
        return change(value) if isinstance(value, np.ndarray) else value
    terms = [Term(s, changed(weight, change), changed(i, change)) for s, weight, i in value._terms]
    return Varying(changed(value._constant, change), terms)


def frozen(value: Any, signals: Mapping[Signal, HostArray]) -> Any:
    """What it is while the signals have those values."""
    constant, terms = split(value)
    for signal, weight, index in terms:
        constant = constant + weight * signals[signal][index]
    return float(constant) if terms and not np.ndim(constant) else constant


def spelt(value: Any, spell: Callable[[HostArray], Any], end: float) -> Any:
    """As plain data. A function is known by its values at a few times up to `end`."""
    if not isinstance(value, Varying):
        return spell(value) if isinstance(value, np.ndarray) else value
    terms = [
        [s.times, s.values, s.held] if isinstance(s, Series) else [s(end * SAMPLED_SHARES)]
        for s, _, _ in value._terms
    ]
    weights = [spelt(term.weight, spell, end) for term in value._terms]
    return {"constant": spelt(value._constant, spell, end), "signals": terms, "weights": weights}
