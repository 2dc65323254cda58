"""QR: for least squares, and for the square matrices that LU cannot take."""

from typing import Any

import numpy as np

from gausskit.linalg.factorisation import Factorisation, Method, Operation
from gausskit.linalg.places import Place
from gausskit.linalg.qr.device import DeviceFit
from gausskit.linalg.qr.host import HostFit
from gausskit.linalg.results import Status


class LeastSquares(Method):
    """Its verdict is that of the matrix with unit columns, or of a wide one with unit rows."""

    flops = 2
    reads_triangle = False
    failure = Status.SINGULAR

    @classmethod
    def at(cls, place: Place, dtype: np.dtype[Any], n: int, operation: Operation) -> Factorisation:
        return (DeviceFit if place.device else HostFit)(place, dtype, n, operation)
