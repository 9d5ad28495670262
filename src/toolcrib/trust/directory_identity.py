"""What distinguishes one directory from every other, whatever its path and contents."""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_AT_FDCWD = -100
_STATX_BTIME = 0x800
# The fields `stx_mask`, `stx_btime.tv_sec` and `stx_btime.tv_nsec` of `struct statx`, on every architecture.
_STATX = struct.Struct("=I76xqI164x")
_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


class DirectoryIdentity(NamedTuple):
    """A directory's inode number and birth time, both of which a rename keeps.

    A copy or a clone may reuse the inode number, but not the birth time. The device number is left out, because it can
    change at a reboot or a remount.
    """

    inode: int
    # 0 on a file system that records no birth time.
    birth_time_ns: int

    def __str__(self) -> str:
        return f"{self.inode}:{self.birth_time_ns}"


def read_identity(directory: Path) -> DirectoryIdentity | None:
    """Return the identity of `directory`, or None if it does not exist or cannot be reached."""
    try:
        status = os.stat(directory)
    except OSError:
        return None
    birth_time_ns = int(getattr(status, "st_birthtime", 0) * 1e9)
    # On Linux, `os.stat` has no `st_birthtime`.
    if _statx:
        buffer = ctypes.create_string_buffer(_STATX.size)
        if _statx(_AT_FDCWD, bytes(directory), 0, _STATX_BTIME, buffer) == 0:
            mask, seconds, nanoseconds = _STATX.unpack(buffer)
            birth_time_ns = seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else 0
    return DirectoryIdentity(status.st_ino, max(birth_time_ns, 0))


def force_copy_up(directory: Path) -> None:
    """Make overlayfs copy `directory` to its upper layer now, with a write that changes nothing.

    The copy has a new birth time, so a later first write would change the identity of `directory`.
    """
    with suppress(OSError):
        os.chown(directory, -1, -1)
