"""Send PyTorch's own linear algebra through gausskit, in a program that is not changed.

python -m gausskit.torch script.py [arguments]
"""

from __future__ import annotations

import builtins
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from gausskit.device import selection
from gausskit.device.interop.torch import is_captured
from gausskit.device.selection import DeviceChoice
from gausskit.errors import DeviceError
from gausskit.linalg.frontends import aten, crossover, overrides
from gausskit.linalg.frontends.overrides import Call, Override
from gausskit.linalg.results import Status

__all__ = ["Switch", "enable"]

# The operators under torch.linalg, and the names that they are counted by.
_NAMES = {
    "_linalg_solve_ex": "solve",
    "linalg_inv_ex": "inv",
    "linalg_lu_factor_ex": "lu_factor",
    "linalg_lu": "lu",
    "linalg_lu_solve": "lu_solve",
    "_linalg_det": "det",
    "_linalg_slogdet": "slogdet",
    "linalg_cholesky_ex": "cholesky",
    "cholesky_solve": "cholesky_solve",
    "cholesky_inverse": "cholesky_inverse",
    "linalg_solve_triangular": "solve_triangular",
    "triangular_solve": "triangular_solve",
    "linalg_lstsq": "lstsq",
}
# Those whose matrix comes second, and those that have nothing else.
_SIDES_FIRST = "cholesky_solve", "triangular_solve"
_ONE_OPERAND = "inv", "lu_factor", "lu", "det", "slogdet", "cholesky"
# Where PyTorch's own derivative would lose much of the gain.
_BACKWARD_PASSES: dict[str, Any] = {
    "linalg_cholesky_ex": aten.SmallCholesky,
    "linalg_solve_triangular": aten.SmallSubstitution,
}

# The last decides. The kernels stay registered while there is any.
_switches: list[Switch] = []
_transposers = cache(aten.find_transposers)


class Switch:
    """What `enable` returns. Leaving its ``with`` block disables it.

    Attributes
    ----------
    taken, passed
        The calls that gausskit did and those that it left to PyTorch, counted by operation.
        Without a device, ``passed`` misses the calls that come while the switch steps aside.
    """

    def __init__(self, device: DeviceChoice) -> None:
        self.taken: Counter[str] = Counter()
        self.passed: Counter[str] = Counter()
        wanted = selection.requested(device)
        self._takes_all = device is not None
        self._fewest = 0 if self._takes_all else crossover.FEWEST_ELEMENTS
        if self._takes_all and wanted not in ("auto", "host"):
            wanted = selection.open_device(wanted)
        self._operators = aten.Operators(wanted, _transposers())

    def disable(self) -> None:
        """Give PyTorch its own operations back."""
        with overrides.lock:
            if self in _switches:
                _switches.remove(self)
                _follow_last_switch()

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def __repr__(self) -> str:
        return f"<Switch: taken {dict(self.taken)}, passed {dict(self.passed)}>"

    def _wants(self, name: str, a: Any) -> bool:
        if a.ndim < 2 or not (self._takes_all or crossover.is_faster(name, a)):
            return False
        # The verdicts must be read back.
        return not is_captured(a) and not torch.version.hip

    def _attempt(self, operator: str, original: Call, given: Any, options: Any) -> Any:
        """The operator's outputs, or None if PyTorch is to make them."""
        try:
            status, outputs = getattr(self._operators, operator)(*given, **options)
        except (aten.DeclinedError, ValueError):
            return None
        except DeviceError as error:
            warnings.warn(f"gausskit leaves this call to PyTorch, because {error}", stacklevel=3)
            return None
        if status.max().item() >= Status.SINGULAR:
            if (
                _NAMES[operator] not in _ONE_OPERAND
                or options.get("check_errors")
                or not status.ndim
            ):
                return None
            is_bad, a = status >= Status.SINGULAR, given[0]
            if is_bad.all():
                return None
            # PyTorch's factors depend on the layout that it is given.
            few = a[is_bad].contiguous() if a.is_contiguous() else a[is_bad].mT.contiguous().mT
            for output, own in zip(outputs, original(few, **options), strict=True):
                output[is_bad] = own
        # NumPy's memory could never be resized.
        return tuple(x.clone() for x in outputs) if status.is_cpu else outputs


def enable(device: DeviceChoice = None) -> Switch:
    """Make PyTorch's solves, inverses, determinants, factors and fits use gausskit.

    Shapes, errors, ``info`` codes and gradients stay PyTorch's. It holds for every thread, until
    the switch is disabled.

    Parameters
    ----------
    device
        Without it, gausskit takes only the calls that it does faster, and steps aside for a
        moment after a quick run of others. With it, gausskit takes all that it can do there; "auto"
        means wherever each tensor lies.
    """
    with overrides.lock:
        switch = Switch(device)
        _switches.append(switch)
        _follow_last_switch()
    return switch


def _follow_last_switch() -> None:
    if _switches:
        overrides.hold(_kernels(), may_rest=not _switches[-1]._takes_all)
    else:
        overrides.release()


def _kernels() -> Iterator[tuple[str, str, Callable[[Override], Call]]]:
    for backend in ["CPU", "CUDA"][: 1 + torch.backends.cuda.is_built()]:
        yield from ((operator, backend, _kernel) for operator in _NAMES)
        yield from ((x, f"Autograd{backend}", _with_gradient) for x in _BACKWARD_PASSES)


def _kernel(override: Override) -> Call:
    operator, theirs = override.operator, override.theirs
    name = _NAMES[operator]
    place = name in _SIDES_FIRST

    def kernel(keys: Any, *given: Any, **options: Any) -> Any:
        a = given[place]
        for switch in _switches[-1:]:
            if a.numel() >= switch._fewest and switch._wants(name, a):
                outputs = switch._attempt(operator, partial(theirs, keys), given, options)
                if outputs is not None:
                    switch.taken[name] += 1
                    override.note_taken(a.numel())
                    return outputs if outputs[1:] else outputs[0]
            switch.passed[name] += 1
            override.note_passed()
        return theirs(keys, *given, **options)

    return kernel


def _with_gradient(override: Override) -> Call:
    operator, theirs = override.operator, override.theirs
    function, name = _BACKWARD_PASSES[operator], f"{_NAMES[operator]} backward"

    def kernel(keys: Any, *given: Any, **options: Any) -> Any:
        a = given[0]
        for switch in _switches[-1:]:
            is_wanted = a.numel() >= switch._fewest and a.requires_grad and switch._wants(name, a)
            if is_wanted and function.suits(*given, **options):
                override.note_taken(a.numel())
                device = switch._operators.device
                return function.apply(partial(theirs, keys), options, device, *given)
            override.note_passed()
        return theirs(keys, *given, **options)

    return kernel


def _main() -> None:
    if len(sys.argv) < 2 or not os.path.isfile(sys.argv[1]):
        problem = f"There is no file {sys.argv[1]!r}. " if sys.argv[1:] else ""
        sys.exit(f"{problem}Usage: python -m gausskit.torch script.py [arguments]")
    # As Python would have set them for the script.
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    # A script that imports this module must find the same switches.
    sys.modules.setdefault("gausskit.torch", sys.modules[__name__])
    try:
        enable(os.environ.get("GAUSSKIT_DEVICE") or None)
    except (ValueError, DeviceError) as error:
        sys.exit(str(error))
    # runpy would take the module away at its last line, from threads that still pickle its classes.
    script = sys.modules["__main__"] = ModuleType("__main__")
    path = Path(sys.argv[0]).absolute()
    vars(script).update(__file__=str(path), __builtins__=builtins)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(script))


if __name__ == "__main__":
    _main()
