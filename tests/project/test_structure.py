"""The rules of docs/architecture.md."""

import ast
import graphlib
import inspect
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import gausskit

PACKAGE = Path(gausskit.__file__).parent
# A layer may import those below it, and none beside it.
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"bench", "selfcheck", "torch"},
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
    # Public names that load on first use, imported there for type checkers alone.
    assert [name for path, name in upward if path != "heat/__init__.py"] == []


def name_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def test_no_imports_form_a_circle():
    """Those inside functions, and those for type checkers, count too."""
    names = {*map(name_of, MODULES)}
    graph = {}
    for path in MODULES:
        imported = (
            next((name for name in (".".join(parts), ".".join(parts[:-1])) if name in names), None)
            for parts in imports_of(path)
        )
        # The top package imports nothing until a name is used.
        graph[name_of(path)] = {*imported} - {None, "gausskit"}
    assert {*graphlib.TopologicalSorter(graph).static_order()} == names


def test_no_folder_has_over_16_modules():
    counts = Counter(name_of(path.parent) for path in MODULES if path.stem != "__init__")
    assert {folder: count for folder, count in counts.items() if count > 16} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(name_of(path))
    shared = [f"{name}: {modules}" for name, modules in homes.items() if len(modules) > 1]
    assert not shared, "\n".join(shared)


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


def code_of(kernel):
    return re.sub(r"//.*", "", kernel.read_text(encoding="utf-8"))


def with_includes(kernel):
    names = re.findall(r'^#include "(.+)"', code_of(kernel), re.MULTILINE)
    return {kernel}.union(*(with_includes((kernel.parent / name).resolve()) for name in names))


def test_every_kernel_lists_the_defines_that_it_needs():
    """A name in capitals that no file of its program defines must stand in a file's header."""
    kernels = [path.resolve() for path in PACKAGE.rglob("*.cl")]
    prelude = {path for path in kernels if path.stem in ("prelude", "scalar", "lanes")}
    programs = [with_includes(path) | prelude for path in kernels]
    unlisted = []
    for kernel in kernels:
        program = "".join(map(code_of, set().union(*(p for p in programs if kernel in p))))
        if kernel in prelude:
            program = "".join(map(code_of, prelude))
        declared = re.findall(r"#define (\w+)|(\w+) = |enum[\w ]*\{([^}]*)", program)
        header = re.match(r"(//.*\n)*", kernel.read_text(encoding="utf-8"))[0]
        header += "".join(re.match(r"(//.*\n)*", path.read_text("utf-8"))[0] for path in prelude)
        code = re.sub(r'"(.*?)"|#pragma.*', "", code_of(kernel))
        needed = {*re.findall(r"\b(?!CLK_|FLT_|DBL_|INT_|UINT_)[A-Z][A-Z0-9_]*\b", code)}
        if missing := needed - {*re.findall(r"\w+", f"{declared} {header}")}:
            unlisted.append(f"{kernel.relative_to(PACKAGE.resolve())}: {sorted(missing)}")
    assert not unlisted, "\n".join(unlisted)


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
