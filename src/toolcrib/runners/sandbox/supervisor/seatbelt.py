"""macOS: translates a plan into a Seatbelt profile. The network is reached through the proxy, on a loopback port."""

import os
import re
import socket
import threading

from .path_policy import PACKAGE_DIRECTORIES, list_protected_paths
from .plan_types import Confinement, CredentialGlobs, PathGrant, SandboxPlan
from .relay import NetworkRelay, serve_in_thread

# An allowlist, because the sysctl that returns another process's arguments and variables has no name to deny.
_SYSCTL_NAMES = """
    kern.argmax kern.boottime kern.hostname kern.iossupportversion kern.ngroups kern.secure_kernel kern.version
    security.mac.lockdown_mode_state vm.loadavg
"""
_SYSCTL_PREFIXES = """
    hw. kern.max kern.os kern.proc.pgrp. kern.proc.pid. kern.sysv. kern.tcsm_ kern.usrstack machdep. sysctl.proc_
"""
_BASE_RULES = (
    "(version 1)",
    "(deny default)",
    # These stay open under the default rule. The two fcntl commands change a file through a read-only descriptor.
    "(deny process-info*)",
    "(deny system-fcntl (fcntl-command 80 110))",
    '(deny mach-lookup (xpc-service-name-prefix ""))',
    "(allow process-fork file-read-metadata)",
    "(allow signal process-info* (target same-sandbox))",
    *(f'(allow sysctl-read (sysctl-name "{name}"))' for name in _SYSCTL_NAMES.split()),
    *(f'(allow sysctl-read (sysctl-name-prefix "{prefix}"))' for prefix in _SYSCTL_PREFIXES.split()),
    # Java and V8 make these calls to query the processor and to tune their own threads.
    '(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))',
    '(allow file-read-data (literal "/") (literal "/dev/autofs_nowait"))',
    '(allow file-read* file-write-data (subpath "/dev/fd"))',
    '(allow file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/random") (literal "/dev/urandom"))',
    # bash 3.2 ignores TMPDIR for a here-document, and first checks that it can write to /var/tmp.
    '(allow file-write-data (literal "/private/var/tmp"))',
    '(allow file-read* file-write* (regex "^/private/var/tmp/sh-thd-[0-9]+$"))',
    "(allow ipc-posix-sem)",
    # The shared memory of Python's `multiprocessing`, PyTorch and OpenMP. Other applications' stays closed.
    '(allow ipc-posix-shm* (ipc-posix-name-regex "^/(psm|torch|__KMP_REGISTERED_LIB)_"))',
    # The C library's user lookups, and the notifications that invalidate its caches.
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.membership"))',
    '(allow mach-lookup (global-name "com.apple.system.notification_center"))',
    '(allow ipc-posix-shm-read* (ipc-posix-name "apple.shm.notification_center"))',
    # Creating a Unix socket. Binding and connecting are decided by path.
    "(allow system-socket (socket-domain AF_UNIX))",
)
# This service verifies certificates. It can fetch a URL that a certificate names, so it needs a `network` grant.
_TLS_RULE = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
_READ_OPERATIONS = "file-read* file-map-executable"
_RUN_OPERATIONS = f"{_READ_OPERATIONS} process-exec"
_OPERATIONS_BY_ACCESS = {"read": _READ_OPERATIONS, "run": _RUN_OPERATIONS, "write": f"{_RUN_OPERATIONS} file-write*"}
_DIRECTORY_FILTER = "(vnode-type DIRECTORY)"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def wrap_command(plan: SandboxPlan, confinement: Confinement) -> None:
    """Change the command of `plan` to run under `sandbox-exec`, and start the proxy if a host is granted."""
    relay = NetworkRelay(confinement["hosts"], confinement["proxies"])
    loopback_ports = [port for port in relay.allowlist.get_ports("localhost") if port]
    if confinement["hosts"]:
        listener = socket.create_server(("127.0.0.1", 0))
        proxy_port = listener.getsockname()[1]
        loopback_ports.append(proxy_port)
        plan["env"] |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{proxy_port}")
        plan["env"]["NODE_USE_ENV_PROXY"] = "1"
        threading.Thread(target=_accept_proxy_clients, args=(listener, relay), daemon=True).start()
    profile = build_profile(confinement, loopback_ports, plan["cwd"])
    plan["command"] = ["/usr/bin/sandbox-exec", "-p", profile, *plan["command"]]


def _accept_proxy_clients(listener: socket.socket, relay: NetworkRelay) -> None:
    while True:
        client, _ = listener.accept()
        serve_in_thread(relay.serve_proxy, client)


def build_profile(confinement: Confinement, loopback_ports: list[int], cwd: str = "/") -> str:
    # `getcwd` opens the directory. The rule exposes the names of its entries, but not their contents.
    lines = [*_BASE_RULES, f"(allow file-read-data {_build_literal_filter(os.path.realpath(cwd))})"]
    if confinement["hosts"]:
        lines.append(_TLS_RULE)
    for access, path in confinement["rules"]:
        if operations := _OPERATIONS_BY_ACCESS.get(access):
            lines.append(f"(allow {operations} {_build_subpath_filter(os.path.realpath(path))})")
    # The last matching rule applies, so an enclosing grant must not follow the `deny` rule of a nested one.
    for grant in sorted(confinement["grants"], key=lambda grant: grant["root"]):
        lines += _build_grant_rules(grant, confinement["credential_globs"])
    lines += [f"(allow network* {_build_subpath_filter(directory)})" for directory in confinement["owned_directories"]]
    lines += [f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in loopback_ports]
    return "\n".join(lines)


def _build_grant_rules(grant: PathGrant, credential_globs: CredentialGlobs) -> list[str]:
    root = grant["root"]
    credential_filter = _build_credential_filter(root, credential_globs)
    read_exceptions = [*map(_build_subpath_filter, grant["denied_paths"]), credential_filter]
    rules = [_build_allow_rule(_RUN_OPERATIONS, root, read_exceptions)]
    if grant["is_writable"]:
        protected_paths = list_protected_paths(grant)
        # A directory that contains a protected path must not be renamed.
        ancestors = {path[: slash.start()] for path in protected_paths for slash in re.finditer("/", path)}
        # `subpath` alone does not stop the creation of the protected path itself.
        literal_paths = [*protected_paths, *(path for path in sorted(ancestors) if len(path) > len(root))]
        write_exceptions = [*map(_build_subpath_filter, protected_paths), *map(_build_literal_filter, literal_paths)]
        rules.append(_build_allow_rule("file-write*", root, [*write_exceptions, credential_filter]))
        # Moving `root` to the scratch directory would remove the protection of every path in it.
        rules.append(f"(deny file-write-unlink (require-all {_DIRECTORY_FILTER} {_build_literal_filter(root)}))")
        # The ancestors of a granted path may be missing.
        ancestor_filter = f"(path-ancestors {_quote_string(root)})"
        rules.append(f"(allow file-write-create (require-all {_DIRECTORY_FILTER} {ancestor_filter}))")
        rules.append(f"(allow network-outbound {_build_literal_filter(root)})")
    return rules


def _build_allow_rule(operations: str, root: str, exceptions: list[str]) -> str:
    filters = "".join(f" (require-not {exception})" for exception in exceptions)
    return f"(allow {operations} (require-all {_build_subpath_filter(root)}{filters}))"


def _build_subpath_filter(path: str) -> str:
    return f"(subpath {_quote_string(path)})"


def _build_literal_filter(path: str) -> str:
    return f"(literal {_quote_string(path)})"


def _build_credential_filter(root: str, globs: CredentialGlobs) -> str:
    """Return a filter for the credential files under `root`, as `PathPolicy.is_credential_file` defines them."""
    included = map(_translate_glob, globs["patterns"])
    excluded = [
        _build_literal_filter(root),
        _DIRECTORY_FILTER,
        *(f"(regex {_quote_string(directory)})" for directory in PACKAGE_DIRECTORIES),
        *map(_translate_glob, globs["exceptions"]),
    ]
    return f"(require-all (require-any {' '.join(included)}) (require-not (require-any {' '.join(excluded)})))"


def _translate_glob(glob: str) -> str:
    """Return a case-insensitive filter for `glob`. Seatbelt's regular expressions have no flag for that."""
    translations = {"*": "[^/]*", ".": "[.]"}
    parts = (f"[{char}{char.upper()}]" if char.isalpha() else translations.get(char, char) for char in glob)
    return f"(regex {_quote_string('/' + ''.join(parts) + '$')})"


def _quote_string(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
