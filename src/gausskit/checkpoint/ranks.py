"""Steps that all processes of a run take together, a lone process being a group of one."""

from collections.abc import Callable
from typing import Any, TypeVar

from gausskit.resume import Ranks

T = TypeVar("T")


class Alone:
    """The `Ranks` of a run with one process."""

    rank = 0

    def allgather(self, value: Any, /) -> list[Any]:
        return [value]


def on_each(ranks: Ranks, step: Callable[[], T]) -> list[T]:
    """Every rank's result of `step`. If one fails they all raise, so that none waits for ever."""
    outcome: T | Exception
    try:
        outcome = step()
    except Exception as error:
        outcome = error
    outcomes = ranks.allgather(outcome)
    for other in outcomes:
        if isinstance(other, Exception):
            raise other
    return outcomes


def on_first(ranks: Ranks, step: Callable[[], T]) -> T:
    """Run `step` on rank 0 alone, and give every rank its result or its exception."""
    outcomes: list[Any] = on_each(ranks, step if ranks.rank == 0 else lambda: None)
    result: T = outcomes[0]
    return result
