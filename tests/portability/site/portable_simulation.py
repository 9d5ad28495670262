"""Makes a Python process on Linux run Toolcrib as on another POSIX system: no inotify, /proc or renameat2.

The sandbox still uses Landlock. Its processes run with `-I`, so they do not load this module.
"""

import builtins
import errno
import os
import sys

_FILE_EVENTS = frozenset(("open", "os.listdir", "os.scandir"))
# These see the real platform, because macOS has its own equivalent of what they use: Seatbelt, its locale names and
# `st_birthtime`.
_EXEMPT_MODULES = (
    "toolcrib.runners.sandbox.backend",
    "toolcrib.runners.sandbox.plan",
    "toolcrib.trust.directory_identity",
)


class _PortableSys:
    """`sys` as Toolcrib sees it. The standard library and the dependencies need the real `sys.platform`."""

    def __getattribute__(self, name):
        value = getattr(sys, name)
        return "posix" if name == "platform" and value == "linux" else value

    def __setattr__(self, name, value):
        setattr(sys, name, value)


def _deny_linux_interfaces(event, arguments):
    if event in _FILE_EVENTS:
        path = arguments[0]
        if isinstance(path, str | bytes | os.PathLike) and f"{os.fsdecode(path)}/".startswith("/proc/"):
            raise FileNotFoundError(errno.ENOENT, "/proc is disabled in a portable run", path)
    elif event == "ctypes.dlsym" and arguments[1] == "renameat2":
        raise AttributeError("renameat2 is disabled in a portable run")


def disable_linux_interfaces():
    """Apply the simulation until this process exits. Call it before `toolcrib` is imported."""
    if "toolcrib" in sys.modules:
        raise RuntimeError("toolcrib is already imported; load the plugin with `-p tests.portability.plugin`")
    original_import = builtins.__import__

    def import_module(name, globals=None, locals=None, fromlist=(), level=0):
        if name == "sys" and globals:
            importer = globals.get("__name__", "")
            if importer.startswith("toolcrib.") and importer not in _EXEMPT_MODULES:
                return _PortableSys()
        return original_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_module
    sys.modules["inotify_simple"] = None
    sys.addaudithook(_deny_linux_interfaces)
