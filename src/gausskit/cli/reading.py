"""The options of every command that reads an array from a file."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

from gausskit.formats.table import Hints

# By their names in `Hints`, which gives their types and defaults.
_OPTIONS = {
    "delimiter": Option(metavar="SIGN", help="What separates cells: a character, tab or space."),
    "decimal": Option(metavar="SIGN", help="The decimal mark: . or ,"),
    "header": Option("--header/--no-header", help="Whether the first row names the columns."),
    "label_columns": Option(metavar="N", min=0, help="How many columns hold row labels."),
    "first_line": Option(metavar="N", min=1, help="Ignore the lines above this one."),
    "last_line": Option(metavar="N", min=1, help="Ignore the lines below this one."),
    "first_column": Option(metavar="N", min=1, help="Ignore the columns left of this one."),
    "last_column": Option(metavar="N", min=1, help="Ignore the columns right of this one."),
    "empty_as_zero": Option("--empty-as-zero", help="Read an empty cell as 0."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword parameter ``hints: Hints`` with the options that make it up.

    Put it below ``@app.command``.
    """
    own = signature(command, eval_str=True).parameters.values()
    added = signature(Hints, eval_str=True).parameters
    parameters = [parameter for parameter in own if parameter.name != "hints"] + [
        added[name].replace(annotation=Annotated[added[name].annotation, option])
        for name, option in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        hints = Hints(**{name: arguments.pop(name) for name in _OPTIONS})
        command(hints=hints, **arguments)

    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
