"""Where gausskit does one of PyTorch's operations faster than PyTorch does.

``python benchmarks/frameworks.py crossover`` measures what these figures rest on.
"""

import math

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
# No smaller call is ever taken, so those are passed on at once.
FEWEST_ELEMENTS = 2**14


def is_faster_on_cuda(name: str, n: int, elements: int) -> bool:
    for largest, fewest in _ON_CUDA[_LIKE.get(name, name)]:
        if n <= largest:
            return elements >= fewest
    return False
