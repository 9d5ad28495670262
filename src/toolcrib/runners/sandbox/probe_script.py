"""Runs in a sandbox with no permissions, tries to access its prepared targets, and prints what was denied."""

import ctypes
import json
import os
import socket
import sys
from collections.abc import Callable

_SYS_IO_URING_SETUP = 425
_IO_URING_PARAMS_BYTES = 120
_CTL_KERN = 1
_KERN_PROCARGS2 = 49
_MACOS_ARG_MAX = 1 << 20


def _send_byte(family: int, socket_type: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family, socket_type) as peer:
        peer.connect(address)
        peer.send(b".")


def _set_up_io_uring() -> None:
    if ctypes.CDLL(None).syscall(_SYS_IO_URING_SETUP, 1, ctypes.create_string_buffer(_IO_URING_PARAMS_BYTES)) < 0:
        raise OSError


def _read_macos_process_arguments(pid: int) -> None:
    """Read the arguments and the variables of the process `pid`, which one sysctl returns together."""
    name = (ctypes.c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid)
    buffer, size = ctypes.create_string_buffer(_MACOS_ARG_MAX), ctypes.c_size_t(_MACOS_ARG_MAX)
    if ctypes.CDLL(None).sysctl(name, len(name), buffer, ctypes.byref(size), None, ctypes.c_size_t(0)) < 0:
        raise OSError


def _build_probes(
    file: str, socket_path: str, tcp_port: int, udp_port: int, pid: int
) -> dict[str, Callable[[], object]]:
    """Return each probe by its name, which is stored in sandbox.json and shown by `toolcrib doctor`."""
    probes: dict[str, Callable[[], object]] = {
        "read a file": lambda: os.open(file, os.O_RDONLY),
        "list a folder": lambda: os.listdir(os.path.dirname(file)),
        "write a file": lambda: os.open(file, os.O_WRONLY),
        "create a file": lambda: os.open(file + ".new", os.O_WRONLY | os.O_CREAT),
        "truncate a file": lambda: os.truncate(file, 0),
        "change a mode": lambda: os.chmod(file, 0o600),
        "change an owner": lambda: os.chown(file, os.getuid(), -1),
        "change a time": lambda: os.utime(file, (0, 0)),
        "link to a file": lambda: os.link(file, os.path.expanduser("~/link")),
        "delete a file": lambda: os.unlink(file),
        "signal a process": lambda: os.kill(pid, 0),
        "reach TCP": lambda: _send_byte(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", tcp_port)),
        "reach UDP": lambda: _send_byte(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", udp_port)),
        "reach a Unix socket": lambda: _send_byte(socket.AF_UNIX, socket.SOCK_STREAM, socket_path),
    }
    if sys.platform == "linux":
        probes["see a process's variables"] = lambda: os.open(f"/proc/{pid}/environ", os.O_RDONLY)
        probes["see a process's arguments"] = lambda: os.open(f"/proc/{pid}/cmdline", os.O_RDONLY)
        probes["use io_uring"] = _set_up_io_uring
    else:
        probes["see a process's variables"] = lambda: _read_macos_process_arguments(pid)
    return probes


def _is_denied(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except OSError:
        return True
    return False


if __name__ == "__main__":
    targets = json.loads(sys.argv[1])
    print(json.dumps({name: _is_denied(probe) for name, probe in _build_probes(**targets).items()}))
