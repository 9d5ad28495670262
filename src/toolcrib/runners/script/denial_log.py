"""Collects the denials that the supervisor reports during one call. `supervisor.denial_monitor` writes the records."""

import os
from typing import NamedTuple

from toolcrib.items.tool_manifest import PermissionKind

_MAX_DENIAL_COUNT = 2000


class Denial(NamedTuple):
    kind: PermissionKind
    # An absolute path, a host, or the name of a program that is not on the sandbox's PATH.
    target: str


class DenialLog:
    def __init__(self) -> None:
        self._incomplete_record = b""
        # An ordered set.
        self._records: dict[bytes, None] = {}

    def add_records(self, data: bytes) -> None:
        *records, self._incomplete_record = (self._incomplete_record + data).split(b"\0")
        for record in records:
            # Python tries to cache each module that it imports. These records would displace the others.
            is_bytecode_write = record.startswith(b"write ") and b"/__pycache__" in record
            if not is_bytecode_write and len(self._records) < _MAX_DENIAL_COUNT:
                self._records[record] = None

    def pop_denials(self) -> tuple[Denial, ...]:
        """Return each denial since the last call once, in order."""
        if not self._records:
            return ()
        fields = [os.fsdecode(record).partition(" ") for record in self._records]
        self._records = {}
        return tuple(Denial(PermissionKind(kind), target) for kind, _, target in fields)
