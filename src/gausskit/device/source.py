"""Turn a kernel file into the complete text that a compiler sees."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gausskit.device.info import Limits
from gausskit.errors import DeviceError

KERNELS = Path(__file__).with_name("kernels")

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def assemble(
    path: Path,
    limits: Limits,
    dtype: np.dtype[Any] | None,
    group: tuple[int, ...] | None,
    defines: Mapping[str, int | str],
) -> str:
    """Defines, the prelude, then the file. The text is the same for OpenCL and CUDA."""
    values: dict[str, int | str] = {
        "HAS_SHUFFLES": limits.shuffles,
        "NVIDIA_ARCH": limits.nvidia_arch,
    }
    parts = [_read(KERNELS / "prelude.cl")]
    if group is not None:
        values.update(zip(("GROUP_X", "GROUP_Y", "GROUP_Z"), (*group, 1, 1), strict=False))
    if dtype is not None:
        values.update(IS_DOUBLE=dtype.char in "dD", IS_COMPLEX=dtype.kind == "c")
        values.update(EMULATED_FMA=limits.emulated_fma)
        parts.append(_read(KERNELS / "scalar.cl"))
    if limits.shuffles:
        parts.append(_read(KERNELS / "lanes.cl"))
    lines = [
        f"#define {name} {value if isinstance(value, str) else int(value)}"
        for name, value in {**values, **defines}.items()
    ]
    return "\n".join([*lines, *parts, _read(path)])


def build_failure(name: str, device: object, log: object) -> DeviceError:
    return DeviceError(
        f"the kernel {name} did not build for {device}. Update the driver, or choose another "
        f"device. The compiler said:\n{log}"
    )


@cache
def _read(path: Path) -> str:
    """A file with its includes in place, since drivers disagree about include paths."""
    text = path.read_text(encoding="utf-8")

    def include(match: re.Match[str]) -> str:
        next_line = text.count("\n", 0, match.end()) + 2
        return f'{_read(path.parent / match[1])}\n#line {next_line} "{path.name}"'

    return f'#line 1 "{path.name}"\n{_INCLUDE.sub(include, text)}'
