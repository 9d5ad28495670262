"""Members, former members and blocks, and a registry that sends wrong content."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.conftest import TOOLCRIB
from tests.registry.samples import build_package, build_script, clone_project, read_files, run_with_approvals
from tests.support import (
    ADD,
    approve_pending,
    assert_raises_code,
    create_item,
    require_program,
    update_item,
    write_file,
)
from toolcrib.registry.account import validate_account
from toolcrib.registry.store.identity import LOCAL_ADMIN
from toolcrib.registry.store.members import MemberTable
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller


def copy_tool(author, reader, name="number.py"):
    """Copy a tool as a commit to a shared project would."""
    write_file(reader.project / ".ai/tools" / name, (author.project / ".ai/tools" / name).read_bytes())


def test_members_trust_only_other_members(server, alice, create_user):
    newcomer, stranger = server.add_user("newcomer"), create_user("stranger")
    for author, name in ((newcomer, "number"), (stranger, "other")):
        create_item(author, name, build_script())
        copy_tool(author, alice, f"{name}.py")
    assert alice.execute("number") == {"result": 1}
    with assert_raises_code("untrusted"):
        alice.execute("other")
    alice.registry_connection.log_out()
    with assert_raises_code("untrusted"):
        alice.execute("number")


def test_install_rejects_signer_outside_roster(server, bob, create_user):
    server.store.items.publish_package(
        LOCAL_ADMIN, build_package(create_user("stranger").container.signers.private_key)
    )
    with assert_raises_code("untrusted", "not on the registry's list"):
        run_with_approvals(bob, lambda: bob.install("number"))
    assert read_files(bob.project) == {}


def test_former_member_is_trusted_only_for_published_versions(server, alice, bob, boss):
    create_item(alice, "number", build_script(1))
    alice.publish("number")
    boss.remove_member("alice")
    update_item(alice, "number", content=build_script(2, "1.1.0"))
    with assert_raises_code("unauthorized"):
        alice.publish("number")
    bob.install("number")
    assert bob.execute("number") == {"result": 1}
    copy_tool(alice, bob)
    with assert_raises_code("untrusted", "has left"):
        bob.execute("number")
    boss.add_owner("number", "tool", "bob", replace_owners=True)
    update_item(bob, "number")
    assert bob.publish("number")["version"] == "1.1.0"


def test_block_applies_to_installed_and_locked_versions(server, alice, bob, boss):
    create_item(alice, "number", build_script(1))
    alice.publish("number")
    bob.install("number")
    boss.block_version("number", "tool", "1.0.0", "it leaks")
    with assert_raises_code("blocked", "it leaks"):
        bob.execute("number")
    update_item(bob, "number")
    with assert_raises_code("blocked"):
        bob.execute("number")
    clone_project(bob, carol := server.add_user("carol"))
    assert [problem["code"] for problem in carol.sync(locked=True)["problems"]] == ["blocked"]
    assert list(read_files(carol.project)) == [".ai/toolcrib.lock"]
    update_item(alice, "number", content=build_script(2, "1.0.1"))
    alice.publish("number")
    assert bob.sync(upgrade_ids=())["ok"]
    assert bob.execute("number") == {"result": 2}


def test_cached_roster_applies_while_registry_is_down(server, alice, bob):
    create_item(alice, "number", build_script())
    alice.publish("number")
    bob.install("number")
    server.stop()
    assert bob.execute("number") == {"result": 1}


def test_environment_account_still_needs_user_trust(server, alice, create_user, monkeypatch):
    create_item(alice, "number", build_script())
    alice.publish("number")
    monkeypatch.setenv("TOOLCRIB_REGISTRY_URL", server.url + "/")
    monkeypatch.setenv("TOOLCRIB_REGISTRY_TOKEN", server.issue_token("dave") + "\n")
    dave = create_user("dave")
    assert dave.load("number", destination="project")["approval"]["command"] == f"toolcrib approve {server.url}"
    with assert_raises_code("untrusted"):
        dave.execute("number")
    approve_pending(dave, server.url)
    assert dave.execute("number") == {"result": 1}
    create_item(dave, "add", ADD)
    assert dave.publish("add")["status"] == "published"


def test_anonymous_user_gets_public_items_and_must_trust_signer(server, alice, create_user, monkeypatch):
    create_item(alice, "number", build_script())
    alice.publish("number")
    monkeypatch.setenv("TOOLCRIB_REGISTRY_URL", server.url)
    outsider = create_user("outsider")
    with assert_raises_code("not_found"):
        outsider.install("number")
    assert outsider.search("number", source="registry")["items"] == []
    alice.registry_connection.get_remote_registry().set_visibility("number", "tool", is_public=True)
    assert outsider.search("number", source="registry")["items"][0]["status"] == "untrusted"
    with assert_raises_code("approval_required", "SHA256:"):
        outsider.install("number")
    run_with_approvals(outsider, lambda: outsider.install("number"))
    assert outsider.execute("number") == {"result": 1}


def test_saved_token_is_not_sent_to_another_registry(start_server, alice, monkeypatch):
    monkeypatch.setenv("TOOLCRIB_REGISTRY_URL", start_server().url)
    assert alice.registry_connection.get_remote_registry().token == ""
    assert (alice.home / ".state/registry-login.json").stat().st_mode & 0o077 == 0


def test_plain_http_to_remote_host_is_rejected():
    with assert_raises_code("denied", "not be encrypted"):
        validate_account(Settings(), "http://crib.example", "x")
    with assert_raises_code("invalid"):
        validate_account(Settings(), "http://localhost@crib.example", "x")


def test_block_reaches_member_with_expired_token(server, alice, bob, boss):
    create_item(alice, "number", build_script())
    alice.publish("number")
    bob.install("number")
    with server.store.database.begin_write() as session:
        session.execute_sql("UPDATE tokens SET expires = 1 WHERE member = 'bob'")
    assert bob.execute("number") == {"result": 1}
    with assert_raises_code("unauthorized", "expired"):
        bob.load("number", source="registry")
    boss.block_version("number", "tool", "1.0.0", "it leaks")
    with assert_raises_code("blocked", "it leaks"):
        bob.execute("number")
    boss.remove_member("bob")
    with assert_raises_code("unauthorized", "revoked"):
        bob.registry_connection.refresh_roster()


def test_login_reports_expired_token(server, create_user):
    with assert_raises_code("unauthorized", "expired"):
        create_user("late").registry_connection.log_in(server.url, server.issue_token("late", days=-1))


@pytest.mark.parametrize("tampering", ["altered bytes", "an older version", "a category outside"])
def test_install_rejects_tampered_download(server, alice, bob, tampering):
    create_item(alice, "number", build_script(1))
    alice.publish("number")
    alice.publish("number", version="1.1.0")
    with server.store.database.begin_write() as session:
        old, new = session.fetch_column("SELECT data FROM files ORDER BY version")
        if tampering == "a category outside":
            session.execute_sql("UPDATE versions SET category = '../../x'")
        else:
            session.execute_sql(
                "UPDATE files SET data = :data",
                data=old if "older" in tampering else new.replace(b"return 1", b"return 2"),
            )
    with assert_raises_code("invalid" if "category" in tampering else "modified"):
        bob.install("number")
    assert read_files(bob.project) == {}


def test_replayed_roster_does_not_lift_block(server, alice, bob, boss, monkeypatch):
    create_item(alice, "number", build_script())
    alice.publish("number")
    bob.install("number")
    old_roster = server.store.members.sign_roster(LOCAL_ADMIN)
    boss.block_version("number", "tool", "1.0.0", "it leaks")
    bob.registry_connection.refresh_roster()
    monkeypatch.setattr(server.store.members, "sign_roster", lambda identity: old_roster)
    with assert_raises_code("blocked"):
        bob.execute("number")


def test_changed_registry_key_requires_approval(server, alice):
    with server.store.database.begin_write() as session:
        session.set_setting("key", "ab" * 32)
    server.store.members = MemberTable(server.store.database)
    with assert_raises_code("untrusted", "not the key that you trusted"):
        alice.registry_connection.refresh_roster()
    with assert_raises_code("approval_required"):
        alice.registry_connection.log_in(server.url, token := server.issue_token("alice"))
    assert (
        run_with_approvals(alice, lambda: alice.registry_connection.log_in(server.url, token)).registry_key
        == server.store.members.get_roster_signer()
    )


@contextmanager
def run_server_process(database, *options):
    command = [TOOLCRIB, "registry", "serve", "--port", "0", "--database", database, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().removeprefix("Serving ").strip()
        finally:
            process.terminate()
            remaining_stderr = process.stderr.read()
    assert "Traceback" not in remaining_stderr, remaining_stderr


def test_cli_works_with_two_servers_on_postgres(cli, new_postgres, tmp_path):
    def create_cli_user(name):
        (directory := tmp_path / name / "work").mkdir(parents=True)
        home = write_file(tmp_path / name / "space/config.toml", '[search]\nmodel = ""\n').parent
        return lambda *arguments, **options: cli(*arguments, cwd=directory, TOOLCRIB_HOME=str(home), **options).stdout

    ann, ben = create_cli_user("ann"), create_cli_user("ben")
    token = ann("registry", "init", "--admin", "ann", "--database", new_postgres)
    with ExitStack() as stack:
        first, second = (stack.enter_context(run_server_process(new_postgres)) for _ in range(2))
        assert ann("registry", "login", first, stdin=token).startswith(f"Logged in to {first} as ann")
        ben("registry", "login", second, stdin=ann("registry", "member", "add", "ben"))
        ann("create", "add", "--content", ADD)
        assert ann("publish", "add") == "published add 1.0.0\n"
        assert ben("install", "add").startswith("installed add 1.0.0 (")
        assert ben("run", "add", "a=2") == "3\n"
        assert ann("registry", "owner", "add", "add", "ben").startswith("add [tool, private] owned by ann, ben\n")
        assert "public" in ben("registry", "visibility", "add", "public")
        tokens = json.loads(ann("registry", "token", "list", "--json"))["tokens"]
        ann("registry", "block", "add", "1.0", "--reason", "it leaks")
        assert "it leaks" in ben("sync", check=False)
        ann("registry", "token", "revoke", next(entry["id"] for entry in tokens if entry["member"] == "ben"))
        assert json.loads(ben("registry", "member", "list", "--json", check=False))["code"] == "unauthorized"


def test_adding_member_again_keeps_admin_flag_unless_removed(server, alice, boss, cli):
    def list_administrators():
        return [member.name for member in boss.list_members() if member.admin and member.name != "admin"]

    boss.add_member("alice", is_admin=True)
    cli("registry", "member", "add", "alice", cwd=alice.project, TOOLCRIB_HOME=str(alice.home))
    assert list_administrators() == ["alice", "boss"]
    boss.remove_member("alice")
    boss.add_member("alice")
    assert list_administrators() == ["boss"]


def test_last_administrator_with_token_cannot_be_removed(boss):
    for operation in (lambda: boss.remove_member("boss"), lambda: boss.add_member("boss", is_admin=False)):
        with assert_raises_code("denied", "no administrator"):
            operation()


def test_key_rotation_keeps_item_ownership(server, alice, bob, boss, create_user):
    create_item(alice, "number", build_script(1))
    alice.publish("number")
    boss.remove_member("alice")
    (replacement := create_user("new laptop")).registry_connection.log_in(server.url, server.issue_token("alice"))
    update_item(alice, "number", content=build_script(2))
    copy_tool(alice, bob)
    with assert_raises_code("untrusted"):
        bob.execute("number")
    replacement.install("number")
    assert replacement.publish("number", version="1.1.0")["status"] == "published"


def test_block_applies_to_author(alice, boss):
    create_item(alice, "number", build_script())
    alice.publish("number")
    boss.block_version("number", "tool", "1.0.0", "it leaks")
    with assert_raises_code("blocked"):
        alice.execute("number")


def test_malformed_parameter_gets_readable_error(boss):
    with assert_raises_code("invalid", "'ann lee' is not a member's name"):
        boss.add_member("ann lee")
    with assert_raises_code("invalid", "not a token's id"):
        boss.revoke_token("ann")


def test_registry_is_served_over_tls(cli, tmp_path):
    key, certificate, database = (str(tmp_path / name) for name in ("key.pem", "certificate.pem", "team.db"))
    openssl_arguments = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=x",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([require_program("openssl"), *openssl_arguments, "-keyout", key, "-out", certificate], check=True)
    swapped = cli("registry", "serve", "--port", "0", "--tls", key, certificate, check=False)
    assert "the TLS files cannot be used" in swapped.stderr
    token = cli("registry", "init", "--database", database).stdout
    with run_server_process(database, "--tls", certificate, key) as url:
        result = cli("registry", "login", url, stdin=token, SSL_CERT_FILE=certificate, NO_PROXY="127.0.0.1")
        assert result.stdout.startswith("Logged in to https://127.0.0.1:")


def test_agent_cannot_load_blocked_note_by_version(alice, bob, boss):
    create_item(alice, "note", "# Harm\n", item_type="knowledge")
    alice.publish("note", "knowledge")
    bob.install("note")
    assert bob.load("note", source="project", version="^1.0")["version"] == "1.0.0"
    with assert_raises_code("not_found", "is version 1.0.0"):
        bob.load("note", source="project", version="2.x")
    boss.block_version("note", "knowledge", "1.0.0", "it misleads")
    with assert_raises_code("blocked"):
        bob.run_coroutine(bob.aio.call_operation("load", {"item_id": "note", "version": "1.0.0"}, Caller()))
