"""Measures the combined usage of a call's processes, which per-process limits cannot bound."""

import os
import sys
from typing import Literal

from toolcrib.runners.sandbox.supervisor.process_tree import RESIDENT_PAGES_FIELD, list_descendants, read_stat_fields
from toolcrib.runners.script.config import RunSettings

# The name of a setting that limits one call.
type LimitName = Literal["timeout", "memory_mb", "processes", "output_mb", "file_mb"]


def find_exceeded_limit(supervisor_pid: int, limits: RunSettings) -> LimitName | None:
    pids = list_descendants(supervisor_pid)
    if sys.platform == "linux":
        # `supervisor_pid` is the guardian, and the first descendant is the supervisor itself.
        del pids[:1]
    if len(pids) > limits.processes:
        return "processes"
    if sys.platform == "linux" and _exceeds_memory(pids, limits.memory_mb << 20):
        return "memory_mb"
    return None


def _exceeds_memory(pids: list[int], limit_bytes: int) -> bool:
    # The first sum is cheap, but counts a shared page once for each process.
    return sum(map(_get_resident_bytes, pids)) > limit_bytes and sum(map(_get_proportional_bytes, pids)) > limit_bytes


def _get_resident_bytes(pid: int) -> int:
    fields = read_stat_fields(pid)
    return int(fields[RESIDENT_PAGES_FIELD]) * os.sysconf("SC_PAGE_SIZE") if fields else 0


def _get_proportional_bytes(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            return int(file.read().partition(b"\nPss:")[2].split()[0]) << 10
    except OSError, IndexError:
        return _get_resident_bytes(pid)
