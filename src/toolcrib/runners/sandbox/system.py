"""The system files that every sandbox can use, and the files that a program needs in order to start."""

import os
import shutil
import sys
from collections.abc import Iterator
from glob import glob

from toolcrib.items.permission_types.run import find_program
from toolcrib.runners.sandbox.supervisor.path_policy import is_within
from toolcrib.runners.sandbox.supervisor.plan_types import PathRule

_SYSTEM_PATH = ("/usr/bin", "/bin", "/usr/local/bin")
# Not all of /usr: containers keep projects in /usr/src, and /usr/local/etc holds settings.
_PREFIXES = ("", "/usr", "/usr/local")
_PROGRAM_DIRECTORIES = [f"{prefix}/{name}" for prefix in _PREFIXES for name in ("bin", "sbin")]
_LIBRARY_DIRECTORIES = [
    *(f"{prefix}/{name}" for prefix in _PREFIXES for name in ("lib", "lib32", "lib64", "libexec", "share", "include")),
    *("/nix/store", "/System/Library", "/System/Cryptexes", "/Library/Frameworks", "/Library/Apple"),
    "/Library/Developer/CommandLineTools",
]
# Homebrew installs each package in `<cellar>/<name>/<version>`, and a program loads libraries from other packages.
_HOMEBREW_CELLARS = ("/opt/homebrew/Cellar", "/usr/local/Cellar")
_DATA_PATHS = """
    /dev/urandom /dev/random /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/filesystems
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage /sys/devices/system/node /sys/fs/cgroup
    /etc/ld.so.cache /etc/localtime /etc/timezone /etc/os-release /etc/debian_version /etc/locale.alias /etc/passwd
    /etc/group /etc/nsswitch.conf /etc/hosts /etc/host.conf /etc/gai.conf /etc/services /etc/protocols /etc/mime.types
    /etc/apache2/mime.types /etc/httpd/conf/mime.types /etc/magic /etc/fonts /etc/terminfo /etc/papersize
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs
    /etc/pki/tls/openssl.cnf /etc/crypto-policies /etc/gitconfig /etc/gitattributes /etc/perl /etc/R /etc/php /etc/texmf
    /etc/matplotlibrc /etc/postgresql-common/user_clusters /var/cache/fontconfig /var/lib/texmf /var/db/timezone
    /var/db/dyld /var/select /opt/homebrew/etc/ca-certificates /opt/homebrew/etc/openssl@3/openssl.cnf
    /usr/local/etc/ca-certificates /usr/local/etc/openssl@3/openssl.cnf
"""
_DATA_GLOBS = ("/etc/python3*", "/etc/java*", "/etc/ImageMagick*")
# The standard utilities of a shell script. Any other program needs a `run` permission.
_UTILITIES = """
    [ awk base32 base64 basename bash bc bzip2 cat chmod cksum cmp column comm cp csplit cut dash date dd diff dirname
    du echo egrep env expand expr false fgrep file find fmt fold getopt grep gunzip gzip head hexdump hostname iconv id
    install join jq ln locale ls md5sum mkdir mkfifo mktemp mv nice nl nohup nproc numfmt od paste printenv printf pwd
    readlink realpath rev rm rmdir sed seq setsid sh sha1sum sha256sum sha512sum shuf sleep sort split stat
    stdbuf tac tail tar tee test timeout touch tr true truncate tsort uname unexpand uniq unzip wc which whoami xargs
    xxd xz yes zcat zip
"""
# The entries beside a program's `bin` or `shims` directory that belong to its installation.
_INSTALLATION_ENTRIES = (
    "lib",
    "lib64",
    "libexec",
    "share",
    "include",
    "ssl",
    "conf",
    "pyvenv.cfg",
    "Resources",
    "Python",
)
_VERSION_MANAGER_ENTRIES = ("bin", "libexec", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d")
_WRITABLE_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_MAX_INTERPRETER_DEPTH = 3
_MAX_SHEBANG_BYTES = 256


def build_system_rules() -> list[PathRule]:
    data_paths = [*_DATA_PATHS.split(), *(path for pattern in _DATA_GLOBS for path in glob(pattern))]
    directories = ("/usr/bin",) if os.path.islink("/bin") else ("/usr/bin", "/bin")
    utilities = [f"{directory}/{name}" for name in _UTILITIES.split() for directory in directories]
    rules: list[PathRule] = [("read", path) for path in (*_PROGRAM_DIRECTORIES, *_HOMEBREW_CELLARS, *data_paths)]
    rules += [("run", path) for path in (*_LIBRARY_DIRECTORIES, *utilities)]
    rules += [("write", path) for path in _WRITABLE_DEVICES]
    return rules


def find_time_zone_files() -> list[str]:
    """Return the zone file that `TZ` names by an absolute path or under `TZDIR`, if it is one."""
    path = os.path.join(os.environ.get("TZDIR", ""), os.environ.get("TZ", "").removeprefix(":"))
    # Every compiled zone file starts with `TZif`.
    is_zone_file = os.path.isabs(path) and os.path.isfile(path) and _read_first_line(path).startswith(b"TZif")
    return [path] if is_zone_file else []


def build_path_variable(command: str, programs: list[str]) -> str:
    """Return the sandbox's `PATH`, given the absolute paths of the `command` and of the other `programs`.

    A program's directory may contain others that cannot be run, so it precedes the system directories only if a system
    program of the same name would shadow it.
    """
    system_path = os.pathsep.join(_SYSTEM_PATH)
    shadowed = [path for path in programs if shutil.which(os.path.basename(path), path=system_path) not in (None, path)]
    directories = [*map(os.path.dirname, shadowed), *_SYSTEM_PATH, *map(os.path.dirname, [*programs, command])]
    return os.pathsep.join(dict.fromkeys(directories))


def is_system_path(path: str) -> bool:
    """Return True if every sandbox can read `path`, which must not contain `..`."""
    directories = (*_PROGRAM_DIRECTORIES, *_LIBRARY_DIRECTORIES, *_HOMEBREW_CELLARS)
    return any(is_within(path, directory) for directory in directories)


def get_base_python() -> str:
    """Return the interpreter that runs Toolcrib, outside any virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def find_required_paths(program: str, project: str, depth: int = 0) -> Iterator[str]:
    """Yield the real path of `program`, its installation's libraries, and the same for its `#!` interpreter."""
    if depth > _MAX_INTERPRETER_DEPTH or not (os.path.isfile(program) and os.access(program, os.X_OK)):
        return
    real_path = os.path.realpath(program)
    yield real_path
    for cellar in _HOMEBREW_CELLARS:
        if is_within(real_path, cellar):
            yield os.path.join(cellar, *os.path.relpath(real_path, cellar).split("/")[:2])
    for path in {os.path.normpath(program), real_path}:
        if not is_system_path(path):
            yield from _list_installation_paths(path, project)
    for interpreter in parse_shebang_programs(_read_first_line(real_path)):
        yield from find_required_paths(interpreter, project, depth + 1)


def _list_installation_paths(program: str, project: str) -> list[str]:
    """Return the directories and files that were installed with `program`, and that it needs at run time."""
    package_root, node_modules, _ = program.partition("/node_modules/")
    prefix, directory_name = os.path.split(os.path.dirname(program))
    home_directory = os.path.realpath(os.path.expanduser("~"))
    if node_modules:
        paths = [f"{package_root}/node_modules"]
    elif prefix == f"{home_directory}/.local":
        # Applications keep the user's data in ~/.local/share.
        paths = [f"{prefix}/lib"]
    elif prefix in (home_directory, project):
        # The entries beside ~/bin or the project's bin are the user's own files, not an installation.
        paths = []
    else:
        names = {"bin": _INSTALLATION_ENTRIES, "shims": _VERSION_MANAGER_ENTRIES}.get(directory_name, ())
        paths = [f"{prefix}/{name}" for name in names]
    # A symlink could point anywhere, and the user who granted the program was not shown its target.
    return [os.path.realpath(path) for path in paths if os.path.exists(path) and not os.path.islink(path)]


def _read_first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(_MAX_SHEBANG_BYTES)
    except OSError:
        return b""


def parse_shebang_programs(script: bytes) -> list[str]:
    """Return the programs that the `#!` line of `script` starts."""
    first_line = script[:_MAX_SHEBANG_BYTES].partition(b"\n")[0]
    shebang = first_line.decode("utf-8-sig", errors="replace").replace("\0", " ")
    if not shebang.startswith("#!"):
        return []
    # Options and variable assignments are not programs.
    words = [word for word in shebang.removeprefix("#!").split() if not word.startswith("-") and "=" not in word]
    if len(words) > 1 and words[0].endswith("/env"):
        return [words[0], find_program(words[1])]
    return words[:1]
