"""A short run of each trial in benchmarks/reliability. The trials assert their own invariants."""

import random

import pytest

from benchmarks.reliability import concurrency, disks, kills, limits
from toolcrib import Crib


@pytest.fixture(autouse=True)
def enter_project(project, monkeypatch):
    monkeypatch.chdir(project)


@pytest.mark.parametrize("name", kills.SCENARIOS)
def test_items_are_intact_after_random_kills(name):
    assert kills.kill_repeatedly(name, kill_count=3) >= 6


@pytest.mark.skipif(not disks.can_mount(), reason="this user cannot mount a disk in a namespace")
@pytest.mark.parametrize("trial", ["full", "read_only"])
def test_full_or_read_only_disk_raises_an_error_and_loses_no_data(tmp_path, trial):
    (tmp_path / "disk").mkdir()
    assert disks.run_on_small_disk(trial, tmp_path / "disk") >= len(kills.SCENARIOS)


def test_corrupt_index_is_rebuilt(crib):
    disks.corrupt_index_repeatedly(random.Random(0), corruption_count=8)
    assert crib.search("locker3")["items"][0]["id"] == "t3"


async def test_servers_that_share_a_project_lose_no_write():
    assert len(await concurrency.run_concurrent_servers(server_count=3, call_count=300, round_count=2)) == 2


@pytest.mark.parametrize("name", limits.CASES)
def test_input_beyond_a_limit_is_rejected_within_resource_limits(name):
    code, message, _ = limits.run_case_with_limits(name)
    assert code in ("invalid", "failed")
    assert "Error" not in message


def test_edit_indexed_by_two_processes_keeps_its_embedding(crib, project, embeddings):
    kills.write_tool_version(crib, "t", 1, "create")
    with Crib(project) as other:
        other.container.search_service.sync_index()
        kills.write_tool_version(crib, "t", 2, "update", description="Another text.")
        crib.container.search_service.sync_index()
        crib.container.search_service.index.embed_all()
        other.container.search_service.sync_index()
    status = crib.container.search_service.index.get_status()
    assert status["embedded"] == status["documents"]


@pytest.mark.parametrize(("file", "command"), [("approvals.db", ["run", "t"]), ("log.db", ["log"])])
def test_corrupt_database_is_reported_and_can_be_moved_away(project, home, cli, file, command):
    with Crib(project) as crib:
        kills.write_tool_version(crib, "t", 1, "create", manifest={"destructive": True})
    (path := home / ".state" / file).write_bytes(b"damaged" * 1000)
    assert f"{path} is damaged" in cli(*command, check=False).stderr
    path.rename(home / "backup.db")
    assert cli("run", "t", "--yes").stdout == "1\n"
