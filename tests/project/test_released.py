"""What has been released works for ever: every name, parameter, field and flag of released.txt."""

import ast
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import typer

import gausskit
from gausskit import cli

RELEASED = Path(__file__).with_name("released.txt")


def python_surface():
    for module in (gausskit, gausskit.heat, gausskit.boinc):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                words = list(inspect.signature(value).parameters)
            elif dataclasses.is_dataclass(value):
                words = [*vars(value), *(field.name for field in dataclasses.fields(value))]
            else:
                words = [*dir(value), *getattr(value, "__members__", ())]
            yield f"{module.__name__}.{name}", {word for word in words if word[0] != "_"}


def switch_surface():
    """Read, not imported, as that would need PyTorch."""
    source = Path(gausskit.__file__).with_name("torch.py").read_text("utf-8")
    for node in ast.parse(source).body:
        if getattr(node, "name", "_")[0] != "_":
            fields = ("name", "arg", "attr")
            words = {getattr(x, field, None) for x in ast.walk(node) for field in fields}
            yield f"gausskit.torch.{node.name}", words


def flags_of(name, command):
    flags = {flag for entry in command.params for flag in (*entry.opts, *entry.secondary_opts)}
    yield name, {flag for flag in flags if flag[0] == "-"}
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags_of(f"{name} {word}", inner)


def test_nothing_released_has_gone():
    present = dict([*python_surface(), *switch_surface()])
    for name in cli.COMMANDS:
        command = typer.main.get_command(import_module(f"gausskit.cli.{name}").app)
        present.update(flags_of(f"gausskit {name}", command))
    released = dict(line.split(":") for line in RELEASED.read_text("utf-8").splitlines())
    assert released.keys() == present.keys(), "list a new name or command in released.txt"
    gone = {name: set(words.split()) - present[name] for name, words in released.items()}
    assert {name: words for name, words in gone.items() if words} == {}
