"""Round many decimal numbers to the nearest floats at once."""

from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
# Within this range no product or error term below overflows or becomes subnormal.
_LARGEST_POWER = 270
# The pairs of floats below are good to about 2**-103.
_ERROR_BOUND = 2.0**-96


def to_floats(mantissas: NDArray[np.uint64], decimals: NDArray[np.intp]) -> Floats:
    """``mantissas / 10**decimals``, correctly rounded, or NaN where that cannot be proved.

    The mantissas must be under 10**19.
    """
    fewest, most = decimals.min(), decimals.max()
    if mantissas.max() > 2**53 or max(-fewest, most) >= len(_EXACT_POWERS):
        return _through_pairs(mantissas, decimals)
    # Both factors are exact, so the one rounding is the right one.
    values = mantissas.view(np.int64).astype(np.float64)
    if fewest < 0:
        values *= _EXACT_POWERS.take(-decimals, mode="clip")
    if most > 0:
        values /= _EXACT_POWERS.take(decimals, mode="clip")
    return values


def _through_pairs(mantissas: NDArray[np.uint64], decimals: NDArray[np.intp]) -> Floats:
    """Multiply in twice the precision, each factor being a float plus its rounding error."""
    places = decimals + _LARGEST_POWER + 1
    power, power_error = (table.take(places, mode="clip") for table in _powers())
    mantissa = mantissas.astype(np.float64)
    mantissa_error = (mantissas - mantissa.astype(np.uint64)).view(np.int64)
    product = mantissa * power
    # Dekker's exact error of that product.
    (a, b), (c, d) = _halves(mantissa), _halves(power)
    error = a * c - product + a * d + b * c + b * d
    error += mantissa * power_error + mantissa_error * power
    slack = product * _ERROR_BOUND
    values: Floats = product + (error + slack)
    values[values != product + (error - slack)] = np.nan
    return values


def _halves(values: NDArray[Any]) -> tuple[Floats, Floats]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


@cache
def _powers() -> tuple[Floats, Floats]:
    """Falling powers of ten and their rounding errors, with a NaN at each end for the rest."""
    exact = [Fraction(10) ** -power for power in range(-_LARGEST_POWER, _LARGEST_POWER + 1)]
    errors = [power - Fraction(float(power)) for power in exact]
    return np.array([np.nan, *map(float, exact), np.nan]), np.array([0, *map(float, errors), 0])
