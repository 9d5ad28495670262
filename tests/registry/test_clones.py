"""The lock file across branches and merges, and private files that must not be shared."""

import re
import tomllib

import pytest
import tomlkit

from tests.registry.samples import (
    build_script,
    build_skill,
    clone_project,
    commit_files,
    list_problem_codes,
    run_git,
    run_with_approvals,
)
from tests.support import assert_raises_code, create_item, update_item, write_file
from toolcrib.errors import CribError
from toolcrib.registry.remote import RemoteRegistry


def publish_scripts(author, *names):
    for name in names:
        create_item(author, name, build_script())
        author.publish(name)


def merge_installs(user, ours, theirs):
    """Install one source on each of two branches, merge them, and return git's exit status."""
    commit_files(user.project, {".gitignore": ".ai/tools"})
    for arguments, source in ((["-b", "other"], theirs), (["main"], ours)):
        run_git(user.project, "checkout", *arguments)
        user.sync()
        user.install(source)
        commit_files(user.project, {})
    return run_git(user.project, "merge", "other", check=False).returncode


def remove_conflict_markers(user):
    user.lock_file.write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", user.lock_file.read_text()))


@pytest.mark.parametrize("initial_ids", [[], ["a"]])
def test_lock_file_conflict_is_resolved_by_keeping_both_sides(alice, bob, initial_ids):
    publish_scripts(alice, *initial_ids, "b", "c")
    for name in initial_ids:
        bob.install(name)
    assert merge_installs(bob, "b", "c") == 1
    with assert_raises_code("invalid", "merge conflict"):
        bob.sync()
    remove_conflict_markers(bob)
    reply = bob.sync(locked=True)
    assert (reply["ok"], reply["locked"]) == (True, len(initial_ids) + 2)


@pytest.mark.parametrize("theirs", ["a@1.2.0", "b@1.2.0"])
def test_upgrades_on_two_branches_conflict_only_for_same_item(alice, bob, theirs):
    publish_scripts(alice, "a", "b")
    for name in "ab":
        bob.install(name)
        for version in ("1.1.0", "1.2.0"):
            alice.publish(name, version=version)
    if theirs.startswith("b"):
        assert (merge_installs(bob, "a@1.1.0", theirs), bob.sync(locked=True)["ok"]) == (0, True)
        return
    assert merge_installs(bob, "a@1.1.0", theirs) == 1
    remove_conflict_markers(bob)
    with assert_raises_code("invalid", "a is in it twice"):
        bob.sync()


def test_lock_file_in_table_syntax_keeps_its_entries(alice, bob):
    publish_scripts(alice, "a", "b")
    bob.install("a@^1")
    before = tomllib.loads(bob.lock_file.read_text())
    assert "[[item]]" in write_file(bob.lock_file, tomlkit.dumps(before)).read_text()
    bob.install("b")
    after = tomllib.loads(bob.lock_file.read_text())
    assert after | {"item": after["item"][:1]} == before


def test_sync_upgrades_and_downgrades_signed_git_item(alice, bob, server):
    create_item(alice, "number", build_script(1))
    bob.install(commit_files(alice.project, {}))
    clone_project(bob, carol := server.add_user("carol"))
    run_with_approvals(carol, carol.sync)
    first = bob.lock_file.read_text()
    update_item(alice, "number", content=build_script(2))
    commit_files(alice.project, {})
    bob.sync(upgrade_ids=())
    clone_project(bob, carol)
    bob.lock_file.write_text(first)
    for user, result in ((carol, 2), (bob, 1)):
        assert list_problem_codes(user.sync(locked=True)) == []
        assert user.execute("number") == {"result": result}


def test_sync_names_committed_item_signed_by_former_member(alice, bob, boss, tmp_path):
    url = commit_files(tmp_path / "skills", {"greet/SKILL.md": build_skill("greet")})
    run_with_approvals(alice, lambda: alice.install(url))
    clone_project(alice, bob, items=True)
    boss.remove_member("alice")
    assert bob.sync()["problems"][0]["error"].startswith("greet: ")
    update_item(bob, "greet", item_type="directive")
    assert bob.sync(locked=True)["ok"]


@pytest.mark.parametrize("directory", ["app/vendor", "skills"])
def test_grants_file_covers_several_installs_from_checkout(create_user, tmp_path, directory):
    checkout, names = tmp_path / "my checkout", [f"s{n}" for n in range(12)]
    commit_files(
        checkout,
        {".gitignore": "directives", **{f"{directory}/{entry}/SKILL.md": build_skill(entry) for entry in names}},
    )
    user, grants = create_user("me", checkout / "app"), tmp_path / "grants.json"
    for name in names:
        run_with_approvals(user, lambda name=name: user.install(checkout / directory, only=[name]))
    user.container.grants_files.save_approvals(str(grants))
    assert str(tmp_path) not in grants.read_text() + user.lock_file.read_text()
    run_git(tmp_path, "clone", commit_files(checkout, {}), "built")
    reply = create_user("ci", tmp_path / "built/app").sync(locked=True, grants_path=str(grants))
    assert [entry["id"] for entry in reply["installed"]] == sorted(names)


@pytest.mark.parametrize("name", ["data/clé du compte.json", ".envrc", "conf/prod.env"])
def test_private_files_are_neither_published_nor_installed(alice, bob, name):
    commit_files(alice.project, {".gitignore": "*.json"})
    create_item(alice, "deploy", item_type="directive", files={"SKILL.md": build_skill("deploy"), name: "hunter2"})
    for operation in (lambda: alice.publish("deploy", "directive"), lambda: bob.install(alice.project)):
        with assert_raises_code("denied", name):
            operation()
    assert alice.run_coroutine(alice.registry.list_versions("deploy")) == []


@pytest.mark.parametrize("ignored", ["*.json", ".ai/directives"])
def test_tracked_or_wholly_ignored_item_is_published(alice, ignored):
    commit_files(alice.project, {".gitignore": ignored})
    files = {"SKILL.md": build_skill("deploy"), "a.json": "1", "example.env": "KEY="}
    path = create_item(alice, "deploy", item_type="directive", files=files)["path"]
    if ignored == "*.json":
        run_git(path, "add", "-f", "a.json")
    assert alice.publish("deploy", "directive")["status"] == "published"


@pytest.fixture
def editing_user(alice, create_user, tmp_path):
    """Return Alice in another project, where she has changed the installed version 1.0.0."""
    publish_scripts(alice, "number")
    (user := create_user("alice", tmp_path / "elsewhere")).install("number")
    update_item(user, "number", content=build_script(2))
    return user


def test_retry_completes_publish_with_lost_response(editing_user, monkeypatch):
    def publish_and_lose_response(remote, package, publish=RemoteRegistry.publish_package):
        publish(remote, package)
        raise CribError("unavailable", "the server died", "try again")

    with monkeypatch.context() as patch, assert_raises_code("unavailable"):
        patch.setattr(RemoteRegistry, "publish_package", publish_and_lose_response)
        editing_user.publish("number", version="1.1.0")
    with assert_raises_code("exists") as caught:
        editing_user.publish("number", version="1.1.0")
    assert (editing_user.sync(locked=True)["installed"], editing_user.execute("number")) == ([], {"result": 2})
    assert "nothing more to publish" in caught.value.hint


def test_publish_updates_lock_entry_with_other_registry_url(editing_user):
    editing_user.lock_file.write_text(editing_user.lock_file.read_text().replace("127.0.0.1", "localhost"))
    editing_user.publish("number", version="1.1.0")
    assert (editing_user.sync(locked=True)["installed"], editing_user.execute("number")) == ([], {"result": 2})
