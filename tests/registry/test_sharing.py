"""Publish, load and search, through the four operations."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.registry.samples import build_script, build_skill, read_files
from tests.support import ADD, approve_pending, assert_raises_code, call_execute, create_item, update_item, write_file
from toolcrib import Crib
from toolcrib.toolbox.calls import Caller


@pytest.fixture(params=["embedded", "http"])
def author_and_reader(request, create_user, tmp_path):
    """Return an author and a reader. The embedded registry's reader is the author, in another project."""
    if request.param == "embedded":
        return create_user("me"), create_user("me", tmp_path / "another project")
    return request.getfixturevalue("alice"), request.getfixturevalue("bob")


def delete_item(crib, item_id, **parameters):
    return crib.execute(item_id, parameters, action="delete")


def test_tool_is_published_found_copied_upgraded_and_downgraded(author_and_reader):
    author, reader = author_and_reader
    original = Path(create_item(author, "add", ADD, category="maths/whole")["path"])
    first_content = original.read_bytes()
    assert author.publish("add") == {"status": "published", "id": "add", "version": "1.0.0"}

    copy = Path(reader.load("add", source="registry", destination="user")["path"])
    assert (copy, copy.read_bytes()) == (reader.home / "tools/maths/whole/add.py", first_content)
    hits = [hit for hit in reader.search("add two whole numbers", source="all")["items"] if hit["id"] == "add"]
    assert sorted((hit["source"], hit["status"]) for hit in hits) == [("registry", "verified"), ("user", "verified")]
    assert (hits[0]["score"], hits[0]["parameters"]) == (hits[1]["score"], hits[1]["parameters"])
    assert reader.execute("add", {"a": 2, "b": 3}) == {"result": 5}

    update_item(author, "add", edits=[{"old": "a + b", "new": "a + b + 100"}])
    assert author.publish("add", version="1.1")["version"] == "1.1.0"
    assert (author.load("add")["version"], author.load("add")["status"]) == ("1.1.0", "verified")
    assert reader.load("add", source="registry", destination="user", version="^1")["version"] == "1.1.0"
    assert reader.execute("add", {"a": 2, "b": 3}) == {"result": 105}
    assert reader.load("add", source="registry")["versions"] == ["1.1.0", "1.0.0"]
    reader.load("add", source="registry", destination="user", version="1.0.0")
    assert (copy.read_bytes(), reader.execute("add", {"a": 2, "b": 3})) == (first_content, {"result": 5})


def test_directives_and_notes_are_published_and_copied(author_and_reader):
    author, reader = author_and_reader
    create_item(author, "greet", item_type="directive", files={"SKILL.md": build_skill("greet"), "notes/a.md": "More."})
    create_item(
        author, "ports", "# Staging\nIt listens on 5433.\n\n# Live\nIt is shut at night.", item_type="knowledge"
    )
    author.publish("greet", "directive", version="2.0.0")
    author.publish("ports", "knowledge")
    assert reader.load("greet", source="registry", file="notes/a.md")["content"] == "More."
    [hit] = reader.search("shut at night", source="registry")["items"]
    assert (hit["id"], hit["heading"], hit["passage"]) == ("ports", "Live", "It is shut at night.")
    for name in ("greet", "ports"):
        reader.load(name, destination="project")
    assert read_files(reader.project / ".ai/directives") == read_files(author.project / ".ai/directives")
    assert reader.load("ports")["status"] == "verified"


def test_execute_bit_and_crlf_are_preserved(author_and_reader):
    author, reader = author_and_reader
    path = write_file(author.project / ".ai/tools/hi.sh", "#!/usr/bin/env bash\r\n# Say hi.\r\necho hi\r\n")
    path.chmod(0o755)
    create_item(author, "hi")
    author.publish("hi")
    copy = Path(reader.install("hi")["items"][0]["path"])
    assert (copy.read_bytes(), os.access(copy, os.X_OK)) == (path.read_bytes(), True)
    assert reader.execute("hi")["result"].strip() == "hi"


def test_publish_requires_signed_valid_item(create_user):
    user = create_user("me")
    path = write_file(user.project / ".ai/tools/add.py", ADD)
    with assert_raises_code("unsigned"):
        user.publish("add", version="2.0.0")
    create_item(user, "add")
    path.write_text(path.read_text().replace("a + b", "a - b"))
    with assert_raises_code("modified"):
        user.publish("add", version="2.0.0")
    update_item(user, "add")
    for parameters in ({"version": "next"}, {"content": ADD}):
        with assert_raises_code("invalid"):
            user.publish("add", **parameters)
    with assert_raises_code("denied"):
        user.publish("python")
    assert user.run_coroutine(user.registry.list_versions("add")) == []


def test_publish_rejects_symlink_out_of_item(create_user, tmp_path):
    user = create_user("me")
    directory = Path(
        create_item(user, "greet", item_type="directive", files={"SKILL.md": build_skill("greet")})["path"]
    )
    (directory / "key").symlink_to(write_file(tmp_path / "secret", "hunter2"))
    with assert_raises_code("invalid", "link"):
        user.publish("greet", "directive")


def test_rejected_publish_leaves_local_item_unchanged(alice, bob):
    create_item(alice, "add", ADD)
    alice.publish("add")
    create_item(bob, "add", build_script())
    before = read_files(bob.project)
    with assert_raises_code("denied", "belongs to alice"):
        bob.publish("add", version="5.0.0")
    assert read_files(bob.project) == before
    update_item(alice, "add", description="Sum.")
    with assert_raises_code("exists"):
        alice.publish("add")


def test_local_work_is_never_overwritten(author_and_reader):
    author, reader = author_and_reader
    create_item(author, "add", ADD)
    author.publish("add")
    create_item(reader, "add", build_script())
    before = read_files(reader.project)
    with assert_raises_code("exists", "did not come from the registry") as caught:
        reader.install("add")
    assert "toolcrib delete add" in caught.value.hint
    assert read_files(reader.project) == before

    delete_item(reader, "add", confirm=True)
    path = Path(reader.install("add")["items"][0]["path"])
    path.write_text(edited := path.read_text().replace("a + b", "a * b"))
    with assert_raises_code("exists", "local changes"):
        reader.load("add", source="registry", destination="project")
    assert path.read_text() == edited


def test_copy_between_spaces_is_replaced_until_edited(create_user):
    user = create_user("me")
    source = Path(create_item(user, "number", build_script(1), category="a")["path"])
    copy = Path(user.load("number", destination="user")["path"])
    update_item(user, "number", content=build_script(2))
    user.load("number", source="project", destination="user")
    assert (copy, copy.read_bytes()) == (user.home / "tools/a/number.py", source.read_bytes())
    update_item(user, "number", content=build_script(3), location="user")
    with assert_raises_code("exists"):
        user.load("number", source="project", destination="user")
    source.write_text(source.read_text().replace("return 2", "return 4"))
    with assert_raises_code("modified"):
        user.load("number", source="project", destination="user")
    assert not user.lock_file.exists()


def test_local_copy_imports_no_database_or_http_library(cli):
    cli("create", "add", "--content", ADD)
    program = (
        "import sys, toolcrib; crib = toolcrib.Crib(sys.argv[1]); crib.load('add', destination='user');"
        "print(crib.load('add', version='^1')['source'], {'sqlalchemy', 'httpx2', 'numpy'} & set(sys.modules))"
    )
    project = Path(cli("show", "add", "--json").json["path"]).parents[2]
    assert subprocess.check_output([sys.executable, "-c", program, project], text=True) == "project set()\n"


def test_withdrawn_version_is_unavailable_to_new_installs(author_and_reader):
    author, reader = author_and_reader
    create_item(author, "number", build_script())
    author.publish("number")
    author.publish("number", version="1.1.0")
    with assert_raises_code("invalid", "confirm"):
        delete_item(author, "number", source="registry", version="1.1.0")
    assert delete_item(author, "number", source="registry", version="1.1.0", confirm=True)["withdrawn"] == ["1.1.0"]
    with assert_raises_code("withdrawn"):
        reader.install("number@1.1.0")
    assert reader.load("number", source="registry")["version"] == "1.0.0"
    delete_item(author, "number", source="all", confirm=True)
    assert reader.search("number", source="registry")["items"] == []
    assert read_files(author.project) == {}


def test_search_returns_local_hits_when_registry_is_down(server, alice):
    create_item(alice, "add", ADD)
    server.stop()
    reply = alice.search("add two whole numbers", source="all")
    assert (reply["items"][0]["id"], "registry was not searched" in reply["note"]) == ("add", True)
    with assert_raises_code("unavailable"):
        alice.search("add", source="registry")


def test_local_and_registry_copies_get_same_vector_score(embeddings, crib):
    create_item(crib, "skies", build_script(description="Forecast of rain and temperature."))
    crib.execute("skies", action="publish")
    crib.container.search_service.sync_index()
    crib.container.search_service.index.embed_all()
    reply = crib.search("will I need an umbrella", source="all", limit=2)
    assert reply["search_type"] == "vector_hybrid"
    assert {(hit["id"], hit["source"]) for hit in reply["items"]} == {("skies", "project"), ("skies", "registry")}
    assert reply["items"][0]["score"] == pytest.approx(reply["items"][1]["score"], abs=0.005)


def test_agent_publish_and_withdrawal_require_confirmation(alice):
    create_item(alice, "number", build_script())
    with Crib(alice.project, home=alice.home, caller=Caller(interface="mcp")) as agent:
        with assert_raises_code("approval_required", "be published to http"):
            agent.execute("number", action="publish")
        approve_pending(alice, "number")
        update_item(agent, "number", content=build_script(2))
        with assert_raises_code("approval_required"):
            agent.execute("number", action="publish")
        assert alice.run_coroutine(alice.registry.list_versions("number")) == []
        approve_pending(alice, "number")
        assert agent.execute("number", action="publish")["status"] == "published"
        with assert_raises_code("approval_required", "withdrawn"):
            delete_item(agent, "number", source="all", confirm=True)
        assert agent.execute("number") == {"result": 2}


def test_served_embedded_registry_requires_confirmation(cli, project):
    cli("create", "add", "--content", ADD)
    cli("registry", "init")
    with (
        Crib(project, caller=Caller(interface="mcp")) as agent,
        assert_raises_code("approval_required", "served to others"),
    ):
        agent.execute("add", action="publish")


def test_caller_scope_applies_to_registry(create_user, tmp_path):
    user = create_user("me")
    create_item(user, "add", ADD)
    create_item(user, "greet", build_skill("greet"), item_type="directive")
    user.publish("add")
    user.publish("greet", "directive")
    (tmp_path / "other").mkdir()
    with Crib(tmp_path / "other", home=user.home, caller=Caller(agent="narrow", tool_patterns=("other",))) as agent:
        assert agent.search("add two whole numbers", source="registry")["items"] == []
        for options in ({}, {"destination": "project"}):
            with assert_raises_code("not_found"):
                agent.load("add", source="registry", **options)
        with assert_raises_code("denied"):
            delete_item(agent, "add", source="registry", confirm=True)
        with assert_raises_code("approval_required", "user space"):
            agent.load("greet", source="registry", destination="user")
    assert not (user.home / "directives").exists()


async def test_embedded_registry_requires_no_confirmation(connect):
    async with connect() as client:
        await call_execute(client, "add", {"content": ADD}, action="create")
        assert (await call_execute(client, "add", action="publish"))["status"] == "published"
        reply = await client.call_tool("load", {"item_id": "add", "source": "registry", "destination": "user"})
        assert reply.content[0].text.startswith("loaded add 1.0.0")


def test_publish_accepts_unchanged_fields(alice):
    create_item(alice, "number", build_script(), category="maths")
    with assert_raises_code("invalid", "does not change category"):
        alice.publish("number", category="other")
    assert alice.publish("number", category="maths", description="Give a number.", tags=[], files={})["version"]
