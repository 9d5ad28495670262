"""Reports the paths that have changed, using inotify.

The kernel queues an event before the write returns, and the catalog reads the queue once in each operation. So the
very next call sees an edit, which a background thread could not guarantee.
"""

import errno
import os
import select

from inotify_simple import INotify, flags

_CHILD_EVENTS = flags.CREATE | flags.DELETE | flags.MODIFY | flags.ATTRIB | flags.MOVED_FROM | flags.MOVED_TO
_SELF_EVENTS = flags.DELETE_SELF | flags.MOVE_SELF


class DirectoryWatcher:
    """One inotify instance.

    The constructor raises `OSError` if the kernel's limit on inotify instances is reached.
    """

    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)
        self._poll = select.poll()
        self._poll.register(self._inotify.fileno(), select.POLLIN)
        # Through symlinks, one watched directory can have several paths.
        self._paths_by_descriptor: dict[int, set[str]] = {}
        # True once the kernel has refused a watch, after which changes can be missed.
        self.is_watch_limit_reached = False

    def watch_directory(self, directory: str) -> None:
        """Watch the direct children of `directory`. A directory that is missing or unreadable is ignored."""
        try:
            descriptor = self._inotify.add_watch(directory, _CHILD_EVENTS | _SELF_EVENTS)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                self.is_watch_limit_reached = True
        else:
            self._paths_by_descriptor.setdefault(descriptor, set()).add(directory)

    def read_changed_paths(self) -> set[str] | None:
        """Return the paths that changed since the last call, or None if events were lost."""
        changed_paths: set[str] = set()
        if not self._poll.poll(0):
            return changed_paths
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                return None
            for directory in self._paths_by_descriptor.get(event.wd, ()):
                changed_paths.add(os.path.join(directory, event.name) if event.name else directory)
            if event.mask & flags.IGNORED:
                self._paths_by_descriptor.pop(event.wd, None)
        return changed_paths

    def close(self) -> None:
        self._inotify.close()
