"""A job reduced to a short JSON object, in which each array is its type, shape and CRC-32."""

import zlib
from collections.abc import Mapping
from threading import Event
from typing import Any

import numpy as np

from gausskit.checkpoint.container import chunks, stored_type
from gausskit.resume import Job, Ranks, Rows

_CRC_POLYNOMIAL = 0xEDB88320  # with its bits reversed, as are zlib's checksums: x⁰ is bit 31


def fingerprint(job: Job, ranks: Ranks, cancel: Event) -> dict[str, Any]:
    """Describe `job` in a way that is the same on any machine and any number of ranks."""
    return {str(name): _describe(job[name], ranks, cancel) for name in sorted(job, key=str)}


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """Spell out how two fingerprints differ; nothing if they do not."""
    names = [name for name in sorted({*saved, *wanted}) if saved.get(name) != wanted.get(name)]
    if "kind" in names:
        names = ["kind"]
    return "; ".join(f"{name} was {saved.get(name)} and is {wanted.get(name)}" for name in names)


def _describe(value: Any, ranks: Ranks, cancel: Event) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = value.item()
    if isinstance(value, np.ndarray):
        return _spell_array(value, len(value), _checksum(value, cancel))
    if isinstance(value, Rows):
        slab = value.array
        rows = checksum = 0
        slabs = ranks.allgather((value.start, len(slab), slab.nbytes, _checksum(slab, cancel)))
        for _, count, size, slab_checksum in sorted(slabs):
            rows += count
            checksum = _joined_checksum(checksum, slab_checksum, size)
        return _spell_array(slab, rows, checksum)
    if isinstance(value, Mapping):
        return fingerprint(value, ranks, cancel)
    if isinstance(value, list | tuple):
        return [_describe(item, ranks, cancel) for item in value]
    if isinstance(value, complex) or value != value:  # JSON has no complex, and NaN equals nothing
        return repr(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"a job is made of numbers, strings and arrays, not {type(value).__name__}")


def _spell_array(array: Any, rows: int, checksum: int) -> str:
    shape = "x".join(map(str, (rows, *array.shape[1:])))
    return f"{stored_type(array).name} {shape} crc32 {checksum:08x}"


def _checksum(array: Any, cancel: Event) -> int:
    checksum = 0
    for chunk in chunks(array, cancel):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _joined_checksum(first: int, second: int, second_bytes: int) -> int:
    """The CRC-32 of two blocks end to end, which is ``first * x**(8 * second_bytes) + second``."""
    power = 1 << (31 - 8)
    while second_bytes:
        if second_bytes & 1:
            first = _times(first, power)
        power = _times(power, power)
        second_bytes >>= 1
    return first ^ second


def _times(a: int, b: int) -> int:
    """The product of two polynomials over GF(2), modulo the CRC's."""
    product = 0
    for bit in reversed(range(32)):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_CRC_POLYNOMIAL if b & 1 else 0)
    return product
