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

# For each operation: (largest order, fewest elements in all the matrices), by rising order.
_ON_CUDA: dict[str, list[tuple[int, float]]] = {
    "solve": [(128, 2**21), (1023, math.inf), (2**31, 0)],
    "lu_factor": [(128, 2**21), (1023, math.inf), (2**31, 0)],
    "lu_solve": [(16, 2**22)],
    "det": [(128, 2**21), (1023, math.inf), (2**31, 0)],
    "inv": [(128, 2**20), (2**31, 0)],
    "cholesky": [(128, 2**20)],
    "cholesky_solve": [(128, 2**20)],
    "solve_triangular": [(32, 2**21)],
    "lstsq": [(32, 2**18)],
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
