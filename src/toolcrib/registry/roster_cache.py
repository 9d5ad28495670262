"""The file that holds the latest roster of each registry that the user has used.

A roster is the registry's signed list of its members' keys and of the versions that it blocks.
"""

import os
import time
from pathlib import Path

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.roster import CachedRoster
from toolcrib.storage.files import acquire_file_lock, write_atomically


class RosterCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The file's inode and change time, and the rosters that were decoded from it. Threads replace both at once.
        self._snapshot: tuple[tuple[int, int], list[CachedRoster]] = ((0, 0), [])

    def list_rosters(self) -> list[CachedRoster]:
        try:
            file_status = self._path.stat()
            file_version = (file_status.st_ino, file_status.st_ctime_ns)
            if file_version != self._snapshot[0]:
                self._snapshot = (file_version, msgspec.json.decode(self._path.read_bytes(), type=list[CachedRoster]))
        except FileNotFoundError:
            return []
        except msgspec.DecodeError as error:
            hint = "remove it, then run `toolcrib registry login`"
            raise CribError(ErrorCode.INVALID, f"{self._path} cannot be read", hint) from error
        return self._snapshot[1]

    def store_roster(self, fetched: CachedRoster) -> CachedRoster:
        """Store `fetched` unless the cache has a newer roster from the same key. Return the one that is kept."""
        with acquire_file_lock(self._path.with_suffix(".lock")):
            rosters_by_url = {cached.url: cached for cached in self.list_rosters()}
            cached = rosters_by_url.get(fetched.url)
            # A replayed roster must not unblock a version or restore a former member.
            is_replay = cached and cached.signer == fetched.signer and cached.roster.issued > fetched.roster.issued
            if not is_replay:
                rosters_by_url[fetched.url] = fetched
            write_atomically(self._path, msgspec.json.encode(list(rosters_by_url.values())), 0o600)
        return rosters_by_url[fetched.url]

    def get_age_seconds(self) -> float:
        """Return the time since the last write or `reset_age`. A time in the future counts as old too."""
        return abs(time.time() - self._path.stat().st_mtime)

    def reset_age(self) -> None:
        os.utime(self._path)
