"""What an operation asks of the triangle that it is given."""

from gausskit.linalg.blas.trsm import Triangle
from gausskit.linalg.factorisation import Operation


def steps_of(operation: Operation) -> list[Triangle]:
    """The divisions by the stored triangle, or by its conjugate if ``trans`` is "C"."""
    own = Triangle(is_upper=not operation.lower, is_unit=operation.unit)
    if operation.structure != "hermitian":
        return [own]
    return [own, own.adjoint()] if operation.lower else [own.adjoint(), own]
