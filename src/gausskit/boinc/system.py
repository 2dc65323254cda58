"""The parts of BOINC's protocol that differ between Unix and Windows."""

import mmap
import os
import sys
from pathlib import Path

from gausskit.boinc.channels import SEGMENT_BYTES
from gausskit.boinc.task import InitData

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.OpenFileMappingW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE
    _kernel32.CloseHandle.argtypes = [wintypes.HANDLE]
    _kernel32.WaitForSingleObject.argtypes = [wintypes.HANDLE, wintypes.DWORD]
    _FILE_MAP_WRITE, _SYNCHRONIZE, _ACCESS_DENIED = 0x2, 0x100000, 5

    def attach(slot: Path, init_data: InitData) -> mmap.mmap:
        """Map the client's mailboxes, or raise OSError."""
        name = f"shm_{init_data.get('comm_obj_name', '')}"
        for tag in (f"Global\\{name}", name):
            # mmap would create a mapping that does not exist, so ask first.
            if handle := _kernel32.OpenFileMappingW(_FILE_MAP_WRITE, False, tag):
                _kernel32.CloseHandle(handle)
                return mmap.mmap(-1, SEGMENT_BYTES, tag)
        raise OSError(f"there is no shared memory named {name}")

    def create_segment(path: Path, size: int) -> mmap.mmap:
        """Memory that another program can map by the name of `path`."""
        return mmap.mmap(-1, size, path.name)

    def is_alive(pid: int) -> bool:
        handle = _kernel32.OpenProcess(_SYNCHRONIZE, False, pid)
        if not handle:
            return ctypes.get_last_error() == _ACCESS_DENIED
        running = _kernel32.WaitForSingleObject(handle, 0) != 0
        _kernel32.CloseHandle(handle)
        return bool(running)

    def capture_stderr(path: Path) -> None:
        """Append standard error to `path`."""
        with path.open("ab") as file:
            os.dup2(file.fileno(), 2)

else:

    def attach(slot: Path, init_data: InitData) -> mmap.mmap:
        """Map the client's mailboxes, or raise OSError."""
        if init_data.get("shm_key", -1) != -1:
            raise OSError(
                "the client offers System V shared memory only; "
                "add <api_version>7.20.5</api_version> to the app version"
            )
        with (slot / "boinc_mmap_file").open("r+b") as file:
            if os.fstat(file.fileno()).st_size < SEGMENT_BYTES:
                raise OSError(f"{file.name} is too short")
            return mmap.mmap(file.fileno(), SEGMENT_BYTES)

    def create_segment(path: Path, size: int) -> mmap.mmap:
        """Memory that another program can map by the name of `path`."""
        with path.open("a+b") as file:
            os.fchmod(file.fileno(), 0o660)
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)

    def is_alive(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError as error:
            # Under a sandbox the client is another user's process, which we may not signal.
            return not isinstance(error, ProcessLookupError)
        return True

    def capture_stderr(path: Path) -> None:
        """Nothing to do: the client has pointed standard error at `path` already."""
