"""Compiled kernels on disk. A missing, damaged or read-only cache costs only a recompile."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from gausskit.atomic import atomic_output

_DIGEST_BYTES = hashlib.sha256().digest_size


def entry(*identity: str) -> Path:
    """The file for a binary, given all that it depends on: text, flags, device and driver."""
    folder = os.environ.get("GAUSSKIT_CACHE_DIR") or platformdirs.user_cache_dir("gausskit")
    return Path(folder, "kernels", hashlib.sha256("\0".join(identity).encode()).hexdigest())


def load(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    # Drivers crash on a damaged binary instead of refusing it.
    digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def store(path: Path, binary: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(path) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
