"""Adds the commands of a script's dependencies to the `bin` directory of its virtual environment."""

import os
import shlex
from pathlib import Path

from toolcrib.storage.files import create_temporary_path

# A Python script's header is a `#!` line. If the interpreter's path is long, it is `#!/bin/sh` and an `exec` line.
_MAX_HEADER_BYTES = 4096
_POLYGLOT_PREFIX = b"#!/bin/sh\n'''exec'"
_LAUNCHER_TEMPLATE = '#!/bin/sh\nexec "${0%%/*}/python" "${0%%/*}"/%s "$@"\n'


def install_commands(environment: Path) -> None:
    """Create each missing launcher. The environment's own commands, such as `python`, are never replaced.

    `uv pip install --target` puts commands in `site-packages/bin`, and its scripts name the base interpreter, which
    cannot import the dependencies.
    """
    for command in environment.glob("lib/*/site-packages/bin/*"):
        launcher = environment / "bin" / command.name
        if os.path.lexists(launcher) or not command.is_file():
            continue
        # Another process may be using the environment, so a launcher must appear atomically.
        temporary_file = create_temporary_path(launcher)
        relative_path = os.path.relpath(command, launcher.parent)
        if _is_python_script(command):
            temporary_file.write_text(_LAUNCHER_TEMPLATE % shlex.quote(relative_path))
            temporary_file.chmod(0o755)
        else:
            temporary_file.symlink_to(relative_path)
        temporary_file.replace(launcher)


def _is_python_script(command: Path) -> bool:
    with command.open("rb") as file:
        header = file.read(_MAX_HEADER_BYTES)
    first_line = header.partition(b"\n")[0]
    return header.startswith(_POLYGLOT_PREFIX) or (first_line.startswith(b"#!") and b"python" in first_line)
