"""The cache is bounded, and nothing in it is removed while any process uses it."""

import fcntl
import os
import shutil
from contextlib import ExitStack

import pytest

from toolcrib.runners.script import cache


def run_before_next_flock(monkeypatch, action):
    """Run `action` between the next `open` of a directory and its `flock`, as another process could."""
    flock = fcntl.flock

    def flock_after_action(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        action()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", flock_after_action)


@pytest.mark.parametrize("section", ["snapshots", "environments"])
def test_entry_evicted_during_call_start_is_rebuilt(create_tool, configure, home, monkeypatch, section):
    configure("[run]\nwarm = 0")
    call = create_tool("def main(): return 1", dependencies=["six"] if section == "environments" else [])
    call()
    lock_entry = cache.lock_entry

    def evict_then_lock(directory, locks):
        monkeypatch.setattr(cache, "lock_entry", lock_entry)
        run_before_next_flock(monkeypatch, lambda: shutil.rmtree(home / ".cache" / section))
        return lock_entry(directory, locks)

    monkeypatch.setattr(cache, "lock_entry", evict_then_lock)
    assert call() == {"result": 1}


def test_entry_rebuilt_during_eviction_is_kept(tmp_path, monkeypatch):
    (directory := tmp_path / "directory").mkdir()
    with ExitStack() as locks:
        run_before_next_flock(
            monkeypatch, lambda: (directory.rmdir(), directory.mkdir(), cache.lock_entry(directory, locks))
        )
        cache.evict_entries([directory])
        assert directory.exists()


def test_other_process_does_not_evict_entries_of_warm_worker(create_tool, cli, configure, home):
    configure("[run]\nsnapshots = 1\nenvironments = 1")
    call = create_tool("import os\ndef main(): return os.getppid()", dependencies=["six"])
    warm_reply = call()
    for name in ("iniconfig", "mdurl"):
        create_tool("def main(): pass", name, dependencies=[name])
        cli("run", name)
    assert [len(os.listdir(home / ".cache" / section)) for section in ("snapshots", "environments")] == [2, 2]
    assert call() == warm_reply
