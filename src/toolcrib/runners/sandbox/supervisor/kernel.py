"""The Linux calls that the standard library lacks."""

import ctypes
import os
import struct

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
# The effective, permitted and inheritable sets of capabilities 0 to 31, and then of 32 to 63.
_CAPABILITY_SETS = struct.Struct("6I")

_libc = ctypes.CDLL(None, use_errno=True)


def call_libc(function_name: str, *arguments: object) -> int:
    """Call a function of the C library, passing each `int` as a `long`. Raise `OSError` if it fails."""
    c_arguments = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function_name)(*c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    call_libc("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Drop this thread's capabilities, also across `exec`. Root keeps CAP_DAC_OVERRIDE, which Landlock still bounds."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    current_sets = ctypes.create_string_buffer(_CAPABILITY_SETS.size)
    call_libc("capget", header, current_sets)
    retained = _CAPABILITY_SETS.unpack_from(current_sets)[0] & _CAP_DAC_OVERRIDE
    call_libc("capset", header, _CAPABILITY_SETS.pack(retained, retained, 0, 0, 0, 0))


def get_descriptor_path(descriptor: int) -> str:
    """Return the path of an open file, with all symlinks resolved."""
    return os.readlink(f"/proc/self/fd/{descriptor}")
