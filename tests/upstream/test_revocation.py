"""A running server stops when it loses its authorization, whichever process started it."""

import asyncio
import shutil

import pytest

from tests.registry.conftest import alice, bob, boss, clear_registry_environment, create_user, server, start_server  # noqa: F401
from tests.server.clients import ScriptedUser
from tests.server.clients import wait_until as wait_until_async
from tests.support import approve_pending, assert_raises_code, call_execute, update_item
from tests.upstream.support import ScriptedServer, inspect_server, is_process_alive, wait_until
from toolcrib import Crib
from toolcrib.trust.sshsig import compute_fingerprint


@pytest.mark.parametrize("command", ["approve srv --revoke", "delete srv --confirm"], ids=["revoke", "delete"])
def test_a_server_stops_when_another_process_removes_its_authorization(crib, cli, command):
    ScriptedServer(crib, config={"keep_alive": True})
    ScriptedServer(crib, "other")
    child_pid = int(crib.execute("srv.act", {"do": "spawn"})["result"])
    pid, other_pid = inspect_server(crib)["pid"], inspect_server(crib, "other")["pid"]
    cli(*command.split())
    wait_until(lambda: not is_process_alive(pid) and not is_process_alive(child_pid))
    assert inspect_server(crib, "other")["pid"] == other_pid


async def test_revocation_interrupts_a_call_and_does_not_repeat_it(crib, cli, connect, tmp_path):
    upstream = ScriptedServer(crib)
    client_user = ScriptedUser(approve="this version")
    async with connect(elicitation_callback=client_user) as client:
        call = asyncio.create_task(call_execute(client, "srv.act", {"do": "block", "until": str(tmp_path / "never")}))
        await wait_until_async(lambda: upstream.list_events("blocked"))
        cli("approve", "srv", "--revoke")
        await wait_until_async(call.done)
        assert (call.result()["code"], client_user.prompts) == ("cancelled", [])
        assert "its grant was revoked" in call.result()["error"]
        await wait_until_async(lambda: not is_process_alive(int(upstream.list_events("start")[-1].split()[1])))
        cli("approve", "srv", "--yes")
        assert "pid" in await call_execute(client, "srv.act", {"do": "look"})
    assert len(upstream.list_events("blocked")) == 1


def test_revocation_stops_a_server_that_is_still_starting(crib, cli):
    upstream = ScriptedServer(crib)
    upstream.write_plan(quirks=["hangs"])

    async def revoke_during_start():
        call = asyncio.create_task(crib.aio.execute("srv.act"))
        await wait_until_async(lambda: len(upstream.list_events("start")) == 2)
        cli("approve", "srv", "--revoke")
        await call

    with assert_raises_code("cancelled", "its grant was revoked"):
        crib.run_coroutine(revoke_during_start())
    wait_until(lambda: not is_process_alive(int(upstream.list_events("start")[-1].split()[1])))


def test_a_server_stops_when_its_signer_is_no_longer_trusted(crib, cli, project, tmp_path):
    with Crib(project, home=tmp_path / "author") as author:
        ScriptedServer(author, item={"approved": False})
        signer = compute_fingerprint(author.container.signers.public_key)
    cli("trust", signer, "--yes")
    approve_pending(crib, "srv")
    pid = inspect_server(crib)["pid"]
    cli("trust", signer, "--revoke")
    wait_until(lambda: not is_process_alive(pid))


def test_a_server_stops_when_the_registry_blocks_its_version(alice, bob, boss):  # noqa: F811
    ScriptedServer(alice, item={"approved": False, "description": "A test server."})
    alice.publish("srv")
    bob.install("srv")
    approve_pending(bob, "srv")
    pid = inspect_server(bob)["pid"]
    boss.block_version("srv", "tool", "1.0.0", "it is compromised")
    wait_until(lambda: not is_process_alive(pid))


def test_a_moved_or_edited_manifest_does_not_stop_the_server(crib, cli, project):
    ScriptedServer(crib)
    ScriptedServer(crib, "other")
    pid, other_pid = inspect_server(crib)["pid"], inspect_server(crib, "other")["pid"]
    (category := project / ".ai/tools/moved").mkdir()
    shutil.move(crib.load("srv")["path"], category)
    update_item(crib, "srv", manifest={"description": "Edited."})
    # The other server's exit shows that the polls have run.
    cli("approve", "other", "--revoke")
    wait_until(lambda: not is_process_alive(other_pid))
    approve_pending(crib, "srv")
    assert inspect_server(crib)["pid"] == pid
