"""The rules of docs/architecture.md."""

import ast
import inspect
from pathlib import Path

import pytest

import gausskit

PACKAGE = Path(gausskit.__file__).parent
# A layer may import those below it, and none beside it.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"bench"},
    {"boinc"},
    {"classic", "problems"},
    {"checkpoint"},
    {"formats"},
    {"linalg", "heat"},
    {"device"},
    {"resume", "atomic", "locks", "host_memory", "labels"},
    {"errors"},
]
HEIGHT = {name: -depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = sorted(PACKAGE.rglob("*.py"))
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gausskit, gausskit.heat, gausskit.boinc)
    for name in module.__all__
}


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"relative import in {path}"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    upward = [
        (str(path.relative_to(PACKAGE)), ".".join(parts))
        for path in MODULES
        for parts in imports_of(path)
        if parts[0] == "gausskit" and len(parts) > 1 and parts[1] in HEIGHT
        if parts[1] != layer_of(path) and HEIGHT[parts[1]] >= HEIGHT[layer_of(path)]
    ]
    # A public name that loads on first use, imported there for type checkers alone.
    assert upward == [("heat/__init__.py", "gausskit.problems.case.load_problem")]


def test_only_the_device_layer_touches_a_driver():
    # The benchmark also times CuPy, as a peer.
    users = {
        str(path.relative_to(PACKAGE).as_posix())
        for path in MODULES
        if layer_of(path) != "device"
        and any(parts[0] in ("pyopencl", "cupy") for parts in imports_of(path))
    }
    assert users <= {"bench/peers.py"}


def test_only_the_commands_print():
    printers = {
        layer_of(path)
        for path in MODULES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
    }
    assert printers == {"cli"}


def test_every_kernel_opens_with_its_description():
    kernels = list(PACKAGE.rglob("*.cl"))
    assert kernels
    assert [k.name for k in kernels if not k.read_text(encoding="utf-8").startswith("// ")] == []


def test_type_checkers_see_every_name_that_loads_on_first_use():
    imported = {parts[-1] for parts in imports_of(PACKAGE / "__init__.py")}
    assert {"heat", "boinc", *gausskit.__all__} <= imported & set(dir(gausskit))


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_has_a_docstring(name):
    value = PUBLIC[name]
    assert value.__doc__
    assert not value.__doc__.startswith(f"{value.__name__}("), "a dataclass's own is no docstring"
    members = vars(value).items() if inspect.isclass(value) else ()
    for member_name, member in members:
        if not member_name.startswith("_") and (
            inspect.isfunction(member) or isinstance(member, property)
        ):
            assert member.__doc__, member_name
