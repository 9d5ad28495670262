"""Installing from the registry, a directory and a git repository."""

import tomllib
from pathlib import Path

import pytest

from tests.registry.samples import build_script, build_skill, commit_files, read_files, run_with_approvals, sign_package
from tests.support import ADD, approve_pending, assert_raises_code, create_item, write_file
from toolcrib.items.models import ItemBundle
from toolcrib.registry.git import remove_url_credentials

RUNTIME = "tool_type: runtime\ndescription: Strict bash.\nconfig: {command: bash, args: [-eu]}\n"
HELLO = "#!/usr/bin/env bash\n# Say hello.\necho hello\n"
WORKFLOW = '''"""Add twice."""

async def main(a: int) -> int:
    return await call("add", a=await call("add", a=a))
'''


def read_lock_entries(user):
    return {entry["id"]: entry for entry in tomllib.loads(user.lock_file.read_text())["item"]}


def test_install_runs_examples_and_locks_item(server, alice, bob):
    digest = create_item(alice, "number", build_script(header="examples = [{result = 1}]"))["signature"]["hash"]
    alice.publish("number")
    [result] = bob.install("number@^1")["items"]
    assert (result["status"], result["examples"]) == ("installed", "1 passed")
    entry = {"id": "number", "type": "tool", "version": "1.0.0", "digest": digest, "source": "registry"}
    assert read_lock_entries(bob) == {"number": entry | {"origin": server.url, "wanted": "^1"}}
    assert bob.install("number@^1")["items"][0]["status"] == "unchanged"


@pytest.mark.parametrize("has_earlier", [False, True])
def test_failed_example_reverts_install(alice, bob, has_earlier):
    create_item(alice, "number", build_script())
    alice.publish("number")
    if has_earlier:
        bob.install("number")
    failing_source = build_script(2, "1.1.0", header="examples = [{result = 1}]").encode()
    alice.registry_connection.get_remote_registry().publish_package(
        sign_package(
            alice.container.signers.private_key,
            ItemBundle("number", "tool", "number.py", {"number.py": failing_source}),
        )
    )
    before = read_files(bob.project)
    with assert_raises_code("invalid", "expected 1, got 2"):
        bob.install("number")
    assert read_files(bob.project) == before


def test_installing_grants_nothing(alice, bob):
    create_item(alice, "number", build_script(header='examples = [{result = 1}]\npermissions = {read = ["."]}'))
    alice.publish("number")
    [result] = run_with_approvals(bob, lambda: bob.install("number"))["items"]
    assert ("not run" in result["examples"], result["approval"]["command"]) == (True, "toolcrib approve number")
    with assert_raises_code("approval_required"):
        bob.execute("number")


def test_install_includes_executor(alice, bob):
    create_item(alice, "strict", RUNTIME)
    create_item(alice, "hello", HELLO, executor="strict")
    assert "strict, which is not in the registry" in alice.publish("hello")["warnings"][0]
    with assert_raises_code("not_found", "run by strict"):
        bob.install("hello")
    assert read_files(bob.project) == {}
    alice.publish("strict")
    assert [item["id"] for item in bob.load("hello", source="registry", destination="user")["brought"]] == ["strict"]
    approve_pending(bob)
    assert bob.execute("hello")["result"].strip() == "hello"
    assert bob.load("hello", source="user", destination="project")["note"] == "it brought strict 1.0.0"


def test_failed_write_reverts_other_items(alice, bob):
    create_item(alice, "strict", RUNTIME)
    create_item(alice, "hello", HELLO, executor="strict", category="social")
    for name in ("strict", "hello"):
        alice.publish(name)
    write_file(bob.project / ".ai/tools/social", "A file where a directory must go.")
    with assert_raises_code("failed", "cannot write"):
        bob.install("hello")
    assert list(read_files(bob.project)) == [".ai/tools/social"]


def test_workflow_install_includes_called_tools(alice, bob):
    create_item(alice, "add", ADD)
    create_item(
        alice, "greet", item_type="directive", files={"SKILL.md": build_skill("greet"), "scripts/hello.sh": HELLO}
    )
    create_item(alice, "mine", build_script(1))
    calls = ["add", "greet.*", "mine", "absent.list", "resize_*", "run_examples"]
    create_item(alice, "twice", WORKFLOW, executor="code", permissions={"tools": calls})
    for name, item_type in (("add", "tool"), ("greet", "directive"), ("mine", "tool"), ("twice", "tool")):
        alice.publish(name, item_type)
    create_item(bob, "mine", build_script(2), location="user")
    reply = bob.install("twice")
    assert set(read_lock_entries(bob)) == {"twice", "add", "greet"}
    assert reply["warnings"] == [
        "twice will use your own mine, from the user space",
        "twice uses absent, which the registry does not have",
    ]
    approve_pending(bob)
    assert bob.execute("twice", {"a": 1}) == {"result": 3}


def test_unsigned_skills_from_git_are_signed_by_installing_user(create_user, tmp_path):
    user = create_user("me")
    files = {
        "skills/greet/SKILL.md": "\ufeff" + build_skill("greet").replace("\n", "\r\n").rstrip(),
        "skills/greet/scripts/hello.sh": HELLO,
        "plugins/a/wave/SKILL.md": build_skill("wave"),
        "plugins/a/twin/SKILL.md": build_skill("twin", "One."),
        "plugins/b/twin/SKILL.md": build_skill("twin", "Another."),
        "bad name/SKILL.md": build_skill("bad"),
        "README.md": "Skills.",
    }
    url = commit_files(tmp_path / "the skills", files)
    with assert_raises_code("approval_required", "greet, wave; these are unsigned"):
        user.install(url)
    assert read_files(user.project) == {}
    reply = run_with_approvals(user, lambda: user.install(f"{url}#main"))
    assert [warning.split()[1] for warning in reply["warnings"]] == ["bad", "plugins/a/twin"]
    assert user.load("greet")["status"] == "verified"
    assert user.execute("greet.hello")["result"].strip() == "hello"
    entry = read_lock_entries(user)["greet"]
    assert (entry["source"], entry["origin"], entry["wanted"], len(entry["commit"])) == ("git", url, "main", 40)
    assert {item["status"] for item in user.install(url)["items"]} == {"unchanged"}
    run_with_approvals(user, lambda: user.install(url, only=["plugins/b/twin"]))
    assert user.load("twin")["content"].strip() == "Another."


def test_repository_root_can_be_a_skill(create_user, tmp_path):
    user, url = create_user("me"), commit_files(tmp_path / "greet.git", {"SKILL.md": build_skill("greet")})
    [result] = run_with_approvals(user, lambda: user.install(url))["items"]
    assert list(read_files(Path(result["path"]))) == ["SKILL.md"]


def test_signed_item_from_directory_keeps_its_signer(create_user):
    author, user = create_user("author"), create_user("me")
    path = Path(create_item(author, "add", ADD, category="maths")["path"])
    with assert_raises_code("approval_required", "SHA256:"):
        user.install(author.project)
    run_with_approvals(user, lambda: user.install(author.project))
    assert (user.project / ".ai/tools/maths/add.py").read_bytes() == path.read_bytes()
    (user.project / ".ai/tools/maths/add.py").unlink()
    assert [item["id"] for item in user.sync()["installed"]] == ["add"]
    path.write_text(path.read_text().replace("a + b", "a - b"))
    with assert_raises_code("modified"):
        user.install(author.project)


@pytest.mark.parametrize("link", ["greet/key", "greet/SKILL.md", "other/.ai/tools/add.py"])
def test_install_rejects_symlink_out_of_source(create_user, tmp_path, link):
    user, directory = create_user("me"), tmp_path / "source"
    if link == "greet/key":
        write_file(directory / "greet/SKILL.md", build_skill("greet"))
    (directory / link).parent.mkdir(parents=True, exist_ok=True)
    (directory / link).symlink_to(write_file(tmp_path / "secret", ADD))
    with assert_raises_code("invalid", "link"):
        run_with_approvals(user, lambda: user.install(directory))
    assert read_files(user.project) == {}


def test_install_reports_missing_source(create_user, tmp_path):
    user = create_user("me")
    with assert_raises_code("not_found", "not a directory"):
        user.install(tmp_path / "absent")
    with assert_raises_code("not_found", "nothing to install"):
        user.install(user.project)
    with assert_raises_code("failed", "cannot fetch"):
        user.install(f"file://{tmp_path}/absent")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:hunter2@example.com/a.git", "https://example.com/a.git"),
        ("https://hunter2@example.com/a@b", "https://example.com/a@b"),
        ("ssh://git:hunter2@example.com/a", "ssh://git@example.com/a"),
        ("git@example.com:a/b.git", "git@example.com:a/b.git"),
    ],
)
def test_url_credentials_are_removed(url, expected):
    assert remove_url_credentials(url) == expected


def test_project_cannot_be_its_own_source(alice, bob):
    create_item(alice, "number", build_script())
    alice.publish("number")
    bob.install("number")
    before = bob.lock_file.read_bytes()
    with assert_raises_code("invalid", "empty"):
        bob.install("")
    with assert_raises_code("not_found", "nothing to install"):
        bob.install(bob.project)
    assert bob.lock_file.read_bytes() == before


def test_install_accepts_category_of_another_project(alice, bob):
    create_item(alice, "number", build_script(), category="maths")
    create_item(alice, "add", ADD)
    [item] = bob.install(alice.project / ".ai/tools/maths")["items"]
    assert (item["id"], item["category"]) == ("number", "maths")
