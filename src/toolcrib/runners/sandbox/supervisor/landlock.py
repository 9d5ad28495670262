"""Landlock: restricts which files a process can open and, from Linux 6.12, which processes it can signal."""

import os
import stat
import struct

from .kernel import call_libc, get_descriptor_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .plan_types import Access, PathRule

# The first ABI version that restricts each of these. With an older one, seccomp does.
TRUNCATE_ABI = 3
SIGNAL_SCOPE_ABI = 6

_SYS_CREATE_RULESET = 444
_SYS_ADD_RULE = 445
_SYS_RESTRICT_SELF = 446
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

# The kernel's LANDLOCK_ACCESS_FS_* flags.
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_MAKE_CHAR = 1 << 6
_MAKE_BLOCK = 1 << 11
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_ALL_FLAGS = (1 << 15) - 1
_FLAGS_BY_OLD_ABI = {1: _ALL_FLAGS & ~(_REFER | _TRUNCATE), 2: _ALL_FLAGS & ~_TRUNCATE}
# The other flags are valid only for a directory.
_FILE_FLAGS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

_FLAGS_BY_ACCESS: dict[Access, int] = {
    "read": _READ_FILE | _READ_DIR,
    "run": _READ_FILE | _READ_DIR | _EXECUTE,
    "granted": _READ_FILE | _READ_DIR | _EXECUTE,
    "write": _ALL_FLAGS & ~(_MAKE_CHAR | _MAKE_BLOCK),
}


def get_abi_version() -> int:
    """Return the kernel's Landlock ABI version, or 0 if it has no Landlock."""
    try:
        return call_libc("syscall", _SYS_CREATE_RULESET, None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def restrict_thread(rules: list[PathRule], abi: int) -> None:
    """Restrict the calling thread, and everything that it starts, to the access that `rules` allow."""
    handled_flags = _FLAGS_BY_OLD_ABI.get(abi, _ALL_FLAGS)
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= SIGNAL_SCOPE_ABI else 0
    attributes = struct.pack("QQQ", handled_flags, 0, scopes)
    ruleset = call_libc("syscall", _SYS_CREATE_RULESET, attributes, len(attributes), 0)
    for access, path in rules:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        is_replaced_by_symlink = access == "granted" and get_descriptor_path(descriptor) != path
        if not is_replaced_by_symlink:
            _add_rule(ruleset, descriptor, _FLAGS_BY_ACCESS[access] & handled_flags)
        os.close(descriptor)
    call_libc("syscall", _SYS_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _add_rule(ruleset: int, descriptor: int, flags: int) -> None:
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        flags &= _FILE_FLAGS
    call_libc("syscall", _SYS_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", flags, descriptor), 0)
