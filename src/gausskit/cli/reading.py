"""The options of every command that reads an array from a file."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gausskit.formats.table import Hints


def _reading_options(
    delimiter: Annotated[
        str | None,
        typer.Option(metavar="SIGN", help="What separates cells: a character, tab or space."),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="SIGN", help="The decimal mark: . or ,")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether the first row names the columns."),
    ] = None,
    label_columns: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="How many columns hold row labels.")
    ] = None,
    first_line: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Ignore the lines above this one.")
    ] = None,
    last_line: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Ignore the lines below this one.")
    ] = None,
    empty_as_zero: Annotated[
        bool, typer.Option("--empty-as-zero", help="Read an empty cell as 0.")
    ] = False,
) -> None:
    """Only this function's signature is used."""


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword parameter ``hints: Hints`` with the options that make it up.

    Put it below ``@app.command``.
    """
    added = inspect.signature(_reading_options).parameters
    own = inspect.signature(command, eval_str=True).parameters
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (*own.values(), *added.values())
        if parameter.name != "hints"
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        hints = Hints(**{name: arguments.pop(name) for name in added})
        command(hints=hints, **arguments)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
