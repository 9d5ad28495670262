"""Recognises the optional accesses that programs attempt by habit. Their denial does not change a call's result."""

import os
import re

from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.supervisor.path_policy import is_within
from toolcrib.runners.script.denial_log import Denial

# The system-wide settings of shells, the C library and common programs.
_OPTIONAL_SYSTEM_FILE = re.compile(
    r"/etc/(profile|bash[._]\w+|bashrc|inputrc|shells|environment|machine-id|hostname|fstab|mtab|issue|[\w-]+[-_]release"
    r"|ld\.so\.[\w.]+|login\.defs|default|selinux|gcrypt|gnutls|ssl|pki|nss\w*|netsvc\.conf|pip\.conf|uv|npmrc|curlrc"
    r"|wgetrc|(sys)?less\w*|vim|dpkg|apt|xdg|locale\.\w+)(/|$)|/var/lib/dbus/machine-id|/run/systemd/"
)
# Caches and locks that a program does without, and the sockets of name service caches and the system log.
_OPTIONAL_WRITE = re.compile(
    r".*/(\.pytest_cache|pytest-cache-files-[^/]+|node_modules/\.cache|\.git/index\.lock)(/|$)"
    r"|/tmp/(hsperfdata_|node-compile-cache)|/var/cache/|(/var)?/run/(nscd|systemd)/|/var/lib/sss/"
)
# Programs search the working directory's ancestors for these.
_INHERITED_SETTINGS = re.compile(
    r"\.git(/|$)|(\.(git|rg|fd)?ignore|\.editorconfig|\.python-version|\.?(ruff|uv|pytest)\.(toml|ini)"
    r"|pyproject\.toml|setup\.cfg|tox\.ini|package\.json)$"
)
# Python's `platform`, `uuid` and `ctypes.util` modules try these, and have fallbacks.
_OPTIONAL_PROGRAMS = ("lsb_release", "ldconfig", "ifconfig")


def is_harmless_probe(denial: Denial, project: str) -> bool:
    """`project` must have its symlinks resolved."""
    kind, target = denial
    if kind == PermissionKind.NETWORK:
        # `getfqdn` looks up the machine's own name.
        return target == os.uname().nodename.lower()
    if kind == PermissionKind.RUN:
        return os.path.basename(target) in _OPTIONAL_PROGRAMS
    if kind == PermissionKind.WRITE:
        return bool(_OPTIONAL_WRITE.match(target))
    if is_within(target, project):
        return False
    return bool(_OPTIONAL_SYSTEM_FILE.match(target)) or _is_ancestor_search(target, project)


def _is_ancestor_search(path: str, project: str) -> bool:
    """Return True if `path` is an ancestor of `project`, or a settings file in one."""
    ancestor = os.path.commonpath([path, project])
    return path == ancestor or bool(_INHERITED_SETTINGS.match(os.path.relpath(path, ancestor)))
