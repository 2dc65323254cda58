"""Other libraries' arrays that need more than a view of their memory."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from gausskit.labels import row_order, split_labels

# The public functions that a compiled graph can hold, by name.
TRACEABLE: dict[str, Callable[..., Any]] = {}


@cache
def needs_frontend(*kinds: type) -> bool:
    libraries = {base.__module__.partition(".")[0] for kind in kinds for base in kind.__mro__}
    return bool(libraries & {"dask", "pandas"})


def is_lazy(value: Any) -> bool:
    return type(value).__module__.startswith("dask.array")


def in_order_of(rows: Sequence[Hashable] | None, b: Any) -> Any:
    """A right-hand side whose rows, if pandas labels them, are matched to the matrix's."""
    if rows is None:
        return b
    values, own_rows, _ = split_labels(b)
    order = row_order(rows, own_rows)
    return b if order is None else values[order]
