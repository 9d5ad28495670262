"""Private directories. Each is locked while its supervisor runs, so an abandoned one can be identified and removed."""

import fcntl
import os
import time

# A directory is not locked until its supervisor has started.
_GRACE_PERIOD_SECONDS = 600


def lock_directory(directory: str, operation: int = fcntl.LOCK_SH) -> bool:
    """Lock `directory` until this process exits. Return False if that fails."""
    try:
        fcntl.flock(os.open(directory, os.O_RDONLY), operation | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def remove_directories(directories: list[str]) -> None:
    """Remove `directories`, which have one parent, and their abandoned siblings."""
    try:
        for directory in directories:
            _remove_tree(directory)
        for sibling in os.scandir(os.path.dirname(directories[0])):
            age_seconds = time.time() - sibling.stat().st_mtime
            if age_seconds > _GRACE_PERIOD_SECONDS and lock_directory(sibling.path, fcntl.LOCK_EX):
                _remove_tree(sibling.path)
    except OSError:
        return  # The next supervisor removes what is left.


def _remove_tree(directory: str) -> None:
    try:
        os.rmdir(directory)
    except OSError:
        import shutil

        # The command may have removed permissions from a directory, which would make `rmtree` fail.
        for parent, subdirectory_names, _ in os.walk(directory):
            for name in subdirectory_names:
                path = os.path.join(parent, name)
                if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(path, 0o700)
        shutil.rmtree(directory, ignore_errors=True)
