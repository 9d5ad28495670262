"""A bounded in-memory cache that threads can share."""

import threading

from cachetools import LRUCache


class LruCache[Key, Value]:
    """Adds a lock to `cachetools.LRUCache`, in which a read also changes state."""

    def __init__(self, max_size: int) -> None:
        self._entries: LRUCache[Key, Value] = LRUCache(max_size)
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Key, value: Value) -> None:
        with self._lock:
            self._entries[key] = value

    def pop(self, key: Key) -> Value | None:
        with self._lock:
            return self._entries.pop(key, None)
