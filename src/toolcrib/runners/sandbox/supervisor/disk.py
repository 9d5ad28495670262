"""Measures the disk space that files occupy."""

import os

from .process_tree import list_descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_BLOCK_BYTES = 512
_DELETED_SUFFIX = " (deleted)"


def walk_tree(directory: str, *, strict: bool = False) -> Iterator[str]:
    """Yield each path under `directory`, following no symlink. With `strict`, an unreadable directory raises."""
    pending = [directory]
    while pending:
        try:
            with os.scandir(pending.pop()) as iterator:
                entries = list(iterator)
        except OSError:
            if strict:
                raise
            continue
        pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        yield from (entry.path for entry in entries)


def get_allocated_bytes(path: str, seen_inodes: set[tuple[int, int]] | None = None, *, follow: bool = False) -> int:
    """Return the disk usage of `path`, and add its inode to `seen_inodes`. A missing or seen file counts as 0."""
    try:
        status = os.stat(path, follow_symlinks=follow)
    except OSError:
        return 0
    if seen_inodes is not None:
        if (inode := (status.st_dev, status.st_ino)) in seen_inodes:
            return 0
        seen_inodes.add(inode)
    return status.st_blocks * _BLOCK_BYTES


def find_deleted_files() -> Iterator[tuple[str, str]]:
    """Yield the /proc link and the former path of each deleted file that a descendant holds open."""
    for pid in list_descendants(os.getpid()):
        for link in walk_tree(f"/proc/{pid}/fd"):
            try:
                target = os.readlink(link)
            except OSError:
                continue
            if target.endswith(_DELETED_SUFFIX):
                yield link, target.removesuffix(_DELETED_SUFFIX)
