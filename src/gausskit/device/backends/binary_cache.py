"""Compiled kernels on disk. A missing, damaged or read-only cache costs only a recompile."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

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
        replace_file(path, hashlib.sha256(binary).digest() + binary)


def replace_file(path: Path, content: bytes) -> None:
    """Write by renaming, so that another process never reads half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)
