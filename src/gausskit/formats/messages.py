"""How the readers word their refusals."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from gausskit.formats.table import FormatError


def option(name: str, value: object) -> str:
    """Spell a reading option for a message, as both the command and the library take it."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{flag} ({name}={value})"
    return f"--{flag} {value!r} ({name}={value!r})"


def ask(doubt: str, name: str, one: object, other: object) -> FormatError:
    """The refusal of a file that reads in two ways, one for each value of an option."""
    return FormatError(f"{doubt}; pass {option(name, one)} or {option(name, other)}")


def quote(text: str) -> str:
    """Show a piece of a file in a message, shortened and with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def spell_shape(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"


def choose(path: str, name: str | None, arrays: Mapping[str, tuple[int, ...]]) -> str:
    """Return the array that ``FILE:NAME`` means, or the only one; else list them all."""
    if name is not None and name in arrays:
        return name
    if name is None and len(arrays) == 1:
        return next(iter(arrays))
    if not arrays:
        raise FormatError("it holds no array of numbers")
    listed = [f"{key} ({spell_shape(shape)})" for key, shape in arrays.items()]
    problem = "it holds several arrays" if name is None else f"it has no array of numbers {name!r}"
    # The commands would take -:A for an option.
    example = "FILE" if path == "-" else path
    problem += "; save it as a file" * (path == "-")
    raise FormatError(
        f"{problem}; pick one as in {example}:{next(iter(arrays))} from "
        + ", ".join(listed[:50] + ["..."] * (len(listed) > 50))
    )


def import_extra(module: str, purpose: str) -> Any:
    """Import a package of the ``formats`` extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} need {module}: pip install {module}") from error


@contextmanager
def damage_as_error(kind: str) -> Iterator[None]:
    """Report as one error the many that other people's readers raise on a damaged file."""
    try:
        yield
    except (FormatError, ImportError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise FormatError(
            f"this {kind} is damaged or cut short ({cause}); save it again"
        ) from error
