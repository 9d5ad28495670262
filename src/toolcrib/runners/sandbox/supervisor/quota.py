"""Limits the total disk space that one call adds. RLIMIT_FSIZE bounds only a single file.

The total is the growth of the owned directories, plus that of each granted file opened for writing. It is
estimated at each such `open`, and measured by a timer while the call runs.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import time

from . import QUOTA_EXCEEDED_MESSAGE
from .disk import find_deleted_files, get_allocated_bytes, walk_tree

_POLL_SECONDS = 0.2
_RECENT_FILE_COUNT = 2


class WriteQuota:
    """Stops the supervisor, and so the command, once a call has added more than `limit_bytes` to the disk."""

    def __init__(
        self, limit_bytes: int, directories: list[str], control_descriptor: int, *, intercepts_writes: bool
    ) -> None:
        """Record the initial size of `directories`, so the command must not have started yet.

        `intercepts_writes` is True if seccomp reports each `open`. Otherwise only `directories` are measured.
        """
        self.is_exceeded = False
        self._limit_bytes = limit_bytes
        self._directories = directories
        self._directory_prefixes = tuple(directory + "/" for directory in directories)
        self._intercepts_writes = intercepts_writes
        self._control_socket = _socket.socket(fileno=os.dup(control_descriptor))
        self._lock = _thread.allocate_lock()
        self._baseline_bytes = self._measure_directories(set())
        # The size of each granted file before this call wrote to it.
        self._initial_sizes: dict[str, int] = {}
        # The last measured size of the most recently opened files.
        self._recent_sizes: dict[str, int] = {}
        self._estimated_bytes = 0
        self._call_index = 0
        self._has_written = False
        self._is_monitoring = False

    def check_usage(self) -> None:
        """Update the estimate before a write operation. If the limit is exceeded, never return."""
        with self._lock:
            self._apply_resets()
            self._has_written = True
            if not self._is_monitoring:
                self._is_monitoring = True
                _thread.start_new_thread(self._monitor_usage, ())
            for path, previous_size in self._recent_sizes.items():
                size = self._recent_sizes[path] = get_allocated_bytes(path)
                self._estimated_bytes += max(size - previous_size, 0)
            if self._estimated_bytes > self._limit_bytes:
                self._estimated_bytes = self._measure_usage(self._initial_sizes)
                self._enforce_limit(self._estimated_bytes)

    def track_file(self, path: str) -> None:
        """Record the size of `path`, which is about to be opened for writing."""
        with self._lock:
            size = self._recent_sizes[path] = get_allocated_bytes(path)
            if len(self._recent_sizes) > _RECENT_FILE_COUNT:
                del self._recent_sizes[next(iter(self._recent_sizes))]
            if not self._is_in_directories(path):
                self._initial_sizes.setdefault(path, size)

    def track_move(self, source: str, destination: str) -> None:
        """Record that the file at `source` was renamed or hard-linked to `destination`."""
        with self._lock:
            # None means that this call has not written to `source`, so the file does not count.
            initial_size = 0 if self._is_in_directories(source) else self._initial_sizes.get(source)
            if initial_size is None or self._is_in_directories(destination):
                self._initial_sizes.pop(destination, None)
            else:
                self._initial_sizes[destination] = initial_size

    def _is_in_directories(self, path: str) -> bool:
        return path.startswith(self._directory_prefixes)

    def _apply_resets(self) -> None:
        """Start a new total if Toolcrib has sent a byte, as it does between two calls of a warm process."""
        try:
            if not self._control_socket.recv(4096, _socket.MSG_DONTWAIT):
                return
        except OSError:
            return
        self._initial_sizes = {}
        self._recent_sizes = {}
        self._estimated_bytes = 0
        self._call_index += 1
        self._has_written = False

    def _monitor_usage(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        duration = 0.0
        while True:
            # Measuring a large tree takes at most a fifth of the time.
            time.sleep(max(_POLL_SECONDS, 4 * duration))
            with self._lock:
                self._apply_resets()
                if self._intercepts_writes and not self._has_written:
                    self._is_monitoring = False
                    return
                call_index = self._call_index
                initial_sizes = dict(self._initial_sizes)
            start_time = time.monotonic()
            used_bytes = self._measure_usage(initial_sizes)
            duration = time.monotonic() - start_time
            with self._lock:
                self._apply_resets()
                # Discard the measurement if a new call began during it.
                if call_index == self._call_index:
                    self._estimated_bytes = max(self._estimated_bytes, used_bytes)
                    self._enforce_limit(used_bytes)

    def _measure_directories(self, seen_inodes: set[tuple[int, int]]) -> int:
        return sum(get_allocated_bytes(path, seen_inodes) for root in self._directories for path in walk_tree(root))

    def _measure_usage(self, initial_sizes: dict[str, int]) -> int:
        seen_inodes: set[tuple[int, int]] = set()
        total = sum(max(get_allocated_bytes(path, seen_inodes) - size, 0) for path, size in initial_sizes.items())
        total += self._measure_directories(seen_inodes) - self._baseline_bytes
        if not self._intercepts_writes:
            return total
        # A deleted file occupies disk space for as long as it is open.
        for link, path in find_deleted_files():
            if path in initial_sizes or self._is_in_directories(path):
                total += max(get_allocated_bytes(link, seen_inodes, follow=True) - initial_sizes.get(path, 0), 0)
        return total

    def _enforce_limit(self, used_bytes: int) -> None:
        if used_bytes <= self._limit_bytes:
            return
        self.is_exceeded = True
        try:
            self._control_socket.send(QUOTA_EXCEEDED_MESSAGE)
        finally:
            # The main thread kills the tree and exits. Until then the lock stays held, so no write proceeds.
            os.kill(os.getpid(), _signal.SIGHUP)
            self._lock.acquire()
