"""Where gausskit does one of PyTorch's operations faster than PyTorch does.

``python benchmarks/frameworks.py crossover`` measures what these figures rest on.
"""

import math
from typing import Any

from gausskit.device.interop.torch import dtype_of
from gausskit.linalg.factorisation import Operation
from gausskit.linalg.frontends.aten import TYPES
from gausskit.linalg.qr import LeastSquares
from gausskit.linalg.run import cost
from gausskit.linalg.run.work import work_with

# For each operation: (largest order, fewest elements in all the matrices), by rising order. A call
# that is taken costs up to 0.5 ms of Python and waiting, so its kernels must save more than that.
# PyTorch's layout for LU adds passes that only the smallest orders and the largest can afford.
_LU = [(4, 2**23), (8, 2**25), (2047, math.inf), (2**31, 0)]
_ON_CUDA: dict[str, list[tuple[int, float]]] = {
    "solve": _LU,
    "lu_factor": _LU,
    "lu_solve": [],
    "det": _LU,
    "inv": [(4, 2**23), (128, 2**24), (1023, math.inf), (2**31, 0)],
    "cholesky": [(4, 2**22), (8, 2**23), (32, 2**24)],
    "cholesky_solve": [(32, 2**24)],
    "solve_triangular": [(4, 2**25), (8, 2**26)],
    "lstsq": [(32, 2**23)],
    # These wait for nothing, and gain whoever did the forward pass.
    "cholesky backward": [(8, 2**23), (32, 2**24)],
    "solve_triangular backward": [(32, 2**24)],
}
_LIKE = {
    "lu": "lu_factor",
    "slogdet": "det",
    "cholesky_inverse": "cholesky_solve",
    "triangular_solve": "solve_triangular",
}
_LARGEST_FIT_ON_CPU = 32
# No smaller call is ever taken, so those are passed on at once.
FEWEST_ELEMENTS = 2**14


def is_faster(name: str, a: Any) -> bool:
    n = a.shape[-1]
    if a.is_cuda:
        rows = _ON_CUDA[_LIKE.get(name, name)]
        fewest = next((fewest for largest, fewest in rows if n <= largest), math.inf)
        return bool(a.numel() >= fewest)
    # On a CPU only small fits gain, and only on a device, which has first to pay for its start.
    if name != "lstsq" or n > _LARGEST_FIT_ON_CPU or a.dtype not in TYPES:
        return False
    operands = [((*a.shape[:-1], k), dtype_of(a)) for k in (n, 1)]
    work = work_with(Operation("lstsq", LeastSquares), *operands)
    return cost.choose("auto", work, from_host=True).device is not None
