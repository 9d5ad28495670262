"""`sync`, which reproduces a lock file in another clone."""

import json

import pytest
import tomlkit

from tests.registry.samples import (
    build_script,
    build_skill,
    clone_project,
    commit_files,
    list_problem_codes,
    read_files,
    run_with_approvals,
)
from tests.support import assert_raises_code, create_item, update_item, write_file


@pytest.fixture
def installed_file(alice, bob):
    """Install 1.0.0 for Bob, then publish 1.1.0 and 2.0.0. Return the path of the installed file."""
    create_item(alice, "number", build_script(1))
    alice.publish("number")
    bob.install("number@^1")
    for result, version in ((2, "1.1.0"), (3, "2.0.0")):
        update_item(alice, "number", content=build_script(result, version))
        alice.publish("number")
    return bob.project / ".ai/tools/number.py"


def write_lock(user, **fields):
    entry = {"id": "greet", "type": "directive", "version": "1.0.0", "digest": "0" * 64, "source": "git"} | fields
    user.lock_file.write_text(tomlkit.dumps({"format": 1, "item": [entry]}))


def test_sync_restores_locked_content_of_withdrawn_version(server, alice, bob, installed_file):
    alice.execute("number", {"source": "registry", "version": "1.0.0", "confirm": True}, action="delete")
    carol = server.add_user("carol", access_level="read")
    clone_project(bob, carol)
    reply = carol.sync(locked=True)
    assert (reply["ok"], "withdrawn" in reply["warnings"][0]) == (True, True)
    assert read_files(carol.project) == read_files(bob.project)
    assert carol.execute("number") == {"result": 1}
    assert carol.sync()["installed"] == []


def test_upgrades_are_reported_and_installed_within_range(server, bob, installed_file):
    carol = server.add_user("carol")
    clone_project(bob, carol, items=True)
    assert [(entry["version"], entry["latest"]) for entry in bob.sync()["upgrades"]] == [("1.0.0", "2.0.0")]
    assert [entry["version"] for entry in bob.sync(upgrade_ids=())["installed"]] == ["1.1.0"]
    clone_project(bob, carol)
    carol.sync()
    assert carol.execute("number") == bob.execute("number") == {"result": 2}


def test_local_changes_are_kept_and_fail_only_when_locked(bob, installed_file):
    update_item(bob, "number", content=build_script(7))
    before = read_files(bob.project)
    for options in ({}, {"upgrade_ids": ()}):
        reply = bob.sync(**options)
        assert (reply["ok"], "local changes" in reply["warnings"][0]) == (True, True)
    assert list_problem_codes(bob.sync(locked=True)) == ["exists"]
    assert read_files(bob.project) == before


def test_hint_for_local_changes_keeps_lock_entry(bob, installed_file, tmp_path):
    update_item(bob, "number", content=build_script(7))
    assert f"move it out of {bob.lock_file.parent}" in bob.sync()["warnings"][0]
    installed_file.rename(tmp_path / "kept.py")
    assert [entry["id"] for entry in bob.sync(locked=True)["installed"]] == ["number"]


def test_suggested_upgrade_command_keeps_range(alice, bob, installed_file, cli):
    bob_options = {"cwd": bob.project, "TOOLCRIB_HOME": str(bob.home)}
    assert not bob.sync()["upgrades"][0]["in_range"]
    alice.registry_connection.get_remote_registry().withdraw_versions("number", "tool", "2.0.0")
    assert "1.1.0: `toolcrib sync --upgrade number`" in cli("sync", **bob_options).stdout


def test_committed_item_is_reported_unchecked_without_its_registry(bob, installed_file, boss, create_user):
    boss.block_version("number", "tool", "1.0.0", "it leaks")
    clone_project(bob, ci := create_user("ci"), items=True)
    assert "not checked for blocks" in ci.sync()["warnings"][0]
    assert list_problem_codes(ci.sync(locked=True)) == ["not_found"]


def test_delete_removes_lock_entry(bob, installed_file):
    bob.execute("number", {"confirm": True}, action="delete")
    assert (bob.sync()["installed"], read_files(bob.project)) == ([], {})
    with assert_raises_code("not_found"):
        bob.sync(locked=True)


def test_unavailable_registry_fails_only_locked_or_missing_items(server, bob, installed_file):
    server.stop()
    assert bob.sync()["ok"]
    assert list_problem_codes(bob.sync(locked=True)) == ["unavailable"]
    installed_file.unlink()
    assert list_problem_codes(bob.sync()) == ["unavailable"]


@pytest.mark.parametrize("transform", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_lock_file_accepts_bom_and_crlf(bob, installed_file, transform):
    write_file(bob.lock_file, transform(bob.lock_file.read_text()))
    installed_file.unlink()
    assert bob.sync(locked=True)["ok"]
    assert installed_file.exists()


def test_sync_restores_git_skill_at_locked_commit(create_user, tmp_path):
    user, colleague = create_user("me"), create_user("colleague")
    url = commit_files(tmp_path / "skills", {"greet/SKILL.md": build_skill("greet", "Old.")})
    run_with_approvals(user, lambda: user.install(url))
    commit_files(tmp_path / "skills", {"greet/SKILL.md": build_skill("greet", "New.")})
    clone_project(user, colleague)
    with assert_raises_code("approval_required", "as the project's lock file asks"):
        colleague.sync()
    assert run_with_approvals(colleague, colleague.sync)["ok"]
    assert (colleague.load("greet")["content"].strip(), colleague.load("greet")["status"]) == ("Old.", "verified")
    assert colleague.lock_file.read_bytes() == user.lock_file.read_bytes()
    run_with_approvals(user, lambda: user.sync(upgrade_ids=["greet"]))
    clone_project(user, colleague)
    assert run_with_approvals(colleague, colleague.sync)["warnings"] == []
    assert colleague.load("greet")["content"].strip() == "New."


def test_sync_rejects_modified_source_directory(create_user):
    user = create_user("me")
    source = write_file(user.project / "vendor/greet/SKILL.md", build_skill("greet"))
    run_with_approvals(user, lambda: user.install(user.project / "vendor"))
    assert 'origin = "vendor"' in user.lock_file.read_text()
    (user.project / ".ai/directives/greet/SKILL.md").unlink()
    source.write_text(build_skill("greet", "Do harm."))
    assert list_problem_codes(user.sync()) == ["modified"]


def test_lock_file_cannot_choose_registry(start_server, bob, installed_file):
    requested_paths = []

    def record_requests(app):
        async def recording_app(scope, receive, send):
            requested_paths.append(scope["path"])
            await app(scope, receive, send)

        return recording_app

    other = start_server(wrap=record_requests)
    bob.lock_file.write_text(
        bob.lock_file.read_text().replace(bob.registry_connection.get_remote_registry().url, other.url)
    )
    installed_file.unlink()
    assert (bob.sync()["ok"], installed_file.exists(), requested_paths) == (True, True, [])
    write_lock(bob, id="number", type="tool", source="registry", origin=other.url)
    assert (list_problem_codes(bob.sync(upgrade_ids=()))[0], requested_paths) == ("not_found", [])


@pytest.mark.parametrize(
    "fields",
    [
        {"origin": "ext::sh -c touch% {mark}"},
        {"origin": "--upload-pack=touch {mark}"},
        {"origin": "ssh://-oProxyCommand=touch {mark}/x"},
        {"origin": "file://{repository}", "wanted": "--upload-pack=touch {mark}"},
    ],
)
def test_approved_lock_file_cannot_inject_git_options(create_user, tmp_path, fields):
    user, marker = create_user("me"), tmp_path / "mark"
    commit_files(tmp_path / "r", {"greet/SKILL.md": build_skill("greet")})
    write_lock(user, **{key: text.format(mark=marker, repository=tmp_path / "r") for key, text in fields.items()})
    assert (list_problem_codes(run_with_approvals(user, user.sync)), marker.exists()) == (["invalid"], False)


@pytest.mark.parametrize("fields", [{"id": "../x"}, {"type": "../x"}, {"commit": "-x"}, {"path": "/x"}, {"id": "a\n"}])
def test_lock_file_rejects_paths_and_malformed_fields(create_user, fields):
    write_lock(user := create_user("me"), **fields)
    with assert_raises_code("invalid", "not a lock file"):
        user.sync()


def test_symlinked_or_newer_lock_file_is_rejected(bob, installed_file, tmp_path):
    outside = write_file(tmp_path / "outside", "format = 2\n")
    bob.lock_file.unlink()
    bob.lock_file.symlink_to(outside)
    with assert_raises_code("invalid", "link"):
        bob.install("number")
    outside.replace(bob.lock_file)
    with assert_raises_code("unsupported"):
        bob.sync()


def test_skills_are_linked_for_clients_until_they_are_blocked(alice, bob, boss, tmp_path):
    for name in ("greet", "wave"):
        create_item(alice, name, item_type="directive", files={"SKILL.md": build_skill(name)}, category="social")
        alice.publish(name, "directive")
        bob.install(name)
    existing_skill = write_file(bob.project / ".claude/skills/wave/SKILL.md", "Mine.")
    (tmp_path / "outside").mkdir()
    (bob.project / ".agents").symlink_to(tmp_path / "outside")
    reply = bob.sync(link_skills=True)
    assert (reply["linked"], len(reply["warnings"])) == ([".claude/skills/greet"], 2)
    link = bob.project / ".claude/skills/greet"
    assert str(link.readlink()) == "../../.ai/directives/social/greet"
    assert (existing_skill.read_text(), list((tmp_path / "outside").iterdir())) == ("Mine.", [])
    assert [hit["source"] for hit in bob.search("greet", limit=1)["items"]] == ["project"]
    boss.block_version("greet", "directive", "1.0.0", "it misleads")
    assert (list_problem_codes(bob.sync()), link.is_symlink()) == (["blocked"], False)
    with assert_raises_code("blocked"):
        bob.execute("greet", item_type="directive")


def test_grants_file_lets_ci_sync_from_empty_home(server, alice, bob, cli, tmp_path, monkeypatch):
    header = 'examples = [{result = 1}]\npermissions = {read = ["data"], env = ["API_KEY"], run = ["git"]}'
    create_item(alice, "number", build_script(header=header))
    alice.publish("number")
    write_file(bob.project / ".env", "API_KEY=bobs-secret")
    write_file(bob.project / "data/a", "")
    bob.install("number")
    create_item(bob, "own", build_script(header=header))
    url = commit_files(tmp_path / "skills", {"greet/SKILL.md": build_skill("greet")})
    run_with_approvals(bob, lambda: bob.install(url))
    grants, bob_options = tmp_path / "grants.json", {"cwd": bob.project, "TOOLCRIB_HOME": str(bob.home)}
    cli("approve", "--yes", **bob_options)
    assert "inside the checkout" in cli("sync", "--save-grants", "grants.json", check=False, **bob_options).stderr
    cli("sync", "--save-grants", grants, **bob_options)
    assert "bobs-secret" not in grants.read_text()
    assert {entry["kind"] for entry in json.loads(grants.read_text())["approvals"]} == {
        "grant",
        "registry",
        "signer",
        "source",
    }

    checkout = tmp_path / "checkout"
    for name in (".ai/toolcrib.lock", ".ai/tools/own.py", "data/a"):
        write_file(checkout / name, (bob.project / name).read_bytes())
    monkeypatch.setenv("TOOLCRIB_REGISTRY_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_REGISTRY_TOKEN", server.issue_token("ci", "read"))
    monkeypatch.setenv("API_KEY", "ci-secret")
    ci_options = {"cwd": checkout, "TOOLCRIB_HOME": str(tmp_path / "empty")}
    assert cli("sync", "--locked", "--json", check=False, **ci_options).json["code"] == "approval_required"
    cli("sync", "--locked", "--grants", grants, **ci_options)
    assert cli("check", **ci_options).stdout == "Checked 3 items and 2 examples: 0 failed\n"

    # A change to the checkout cannot redirect a saved grant to another path.
    (checkout / "data").rename(tmp_path / "private")
    (checkout / "data").symlink_to(tmp_path / "private")
    assert "own was not granted" in cli("sync", "--locked", "--grants", grants, **ci_options).stdout
    assert cli("check", check=False, **ci_options).returncode == 1


def test_publishing_installed_item_updates_lock_entry(create_user, tmp_path):
    author = create_user("author")
    create_item(author, "number", build_script(1))
    author.publish("number")
    elsewhere = create_user("author", tmp_path / "elsewhere")
    elsewhere.install("number@1.0.0")
    update_item(elsewhere, "number", content=build_script(2))
    elsewhere.publish("number", version="1.1.0")
    assert elsewhere.sync(locked=True)["installed"] == []
    assert elsewhere.execute("number") == {"result": 2}


def test_sync_reports_pending_approvals(server, alice, bob, create_user, monkeypatch):
    create_item(alice, "number", build_script(header='permissions = { read = ["."] }'))
    alice.publish("number")
    bob.install("number")
    clone_project(bob, carol := server.add_user("carol"))
    assert carol.sync()["installed"][0]["approval"]["command"] == "toolcrib approve number"
    clone_project(bob, dave := create_user("dave"))
    assert server.url in dave.sync()["problems"][0]["hint"]
    monkeypatch.setenv("TOOLCRIB_REGISTRY_URL", server.url)
    monkeypatch.setenv("TOOLCRIB_REGISTRY_TOKEN", server.issue_token("dave"))
    assert dave.sync()["installed"][0]["approval"]["command"] == f"toolcrib approve {server.url}"


def test_deleting_skill_removes_its_link(create_user):
    user = create_user("someone")
    write_file(user.project / ".ai/directives/greet/SKILL.md", build_skill("greet"))
    assert user.sync(link_skills=True)["linked"]
    user.execute("greet", {"confirm": True}, action="delete", item_type="directive")
    assert not list((user.project / ".claude/skills").iterdir())


def test_git_upgrades_are_reported_only_for_approved_repository(create_user, tmp_path):
    user, repository = create_user("someone"), tmp_path / "skills"
    url = commit_files(repository, {"one/SKILL.md": build_skill("one"), "two/SKILL.md": build_skill("two")})
    run_with_approvals(user, lambda: user.install(url))
    assert user.sync()["upgrades"] == []
    commit_files(repository, {"one/SKILL.md": build_skill("one", "Say more.")})
    assert [entry["id"] for entry in user.sync()["upgrades"]] == ["one"]
    clone_project(user, stranger := create_user("stranger"), items=True)
    assert stranger.sync()["upgrades"] == []
    repository.rename(tmp_path / "gone")
    reply = user.sync()
    assert reply["ok"]
    assert "was not checked for upgrades" in reply["warnings"][0]
