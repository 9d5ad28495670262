"""No route writes a secret to a memory layer that is committed."""

import pytest

from tests.support import assert_raises_code, create_item, update_item, write_file

PASSWORD_SENTENCE = "my database password is hunter2"
# It has no vendor prefix, so only its source identifies it as a secret.
API_KEY = "q7Zr2mXv9Lk4Tn8w"


def read_memory_files(project):
    return "".join(path.read_text() for path in (project / ".ai").rglob("*.md"))


@pytest.mark.parametrize("layer", [None, "global", "learned"])
def test_a_password_is_refused_with_the_alternative(run, project, layer):
    with assert_raises_code("denied", "committed") as caught:
        run("remember", content=PASSWORD_SENTENCE, layer=layer)
    assert "layer=agent" in caught.value.hint
    assert "hunter2" not in str(caught.value.to_dict()) + read_memory_files(project)


def test_the_private_layer_accepts_a_secret(bind, project):
    run = bind("dev")
    run("remember", content=PASSWORD_SENTENCE, layer="agent")
    assert run("recall", query="database")["items"][0]["content"] == PASSWORD_SENTENCE
    assert read_memory_files(project) == ""


@pytest.mark.parametrize(
    "source", [".env", ".env.local", ".envrc", "apps/api/.env", "user .env", "environment", "stored"]
)
def test_a_known_key_is_refused_by_name(crib, run, project, home, monkeypatch, source):
    if source == "environment":
        monkeypatch.setenv("SHOP_API_KEY", API_KEY)
    elif source == "stored":
        crib.container.secrets.store_secret("SHOP_API_KEY", API_KEY)
    else:
        write_file(home / ".env" if source == "user .env" else project / source, f"export SHOP_API_KEY={API_KEY}\n")
    with assert_raises_code("denied", "SHOP_API_KEY") as caught:
        run("remember", content=f"Call the shop with {API_KEY}.")
    assert API_KEY not in str(caught.value.to_dict()) + read_memory_files(project)


@pytest.mark.parametrize(
    "fields",
    [{"tags": ["shop", API_KEY]}, {"source": f"https://shop.example/?k={API_KEY}"}, {"source": PASSWORD_SENTENCE}],
)
@pytest.mark.parametrize("is_duplicate", [False, True])
def test_every_field_is_checked(run, project, fields, is_duplicate):
    write_file(project / ".env", f"SHOP_API_KEY={API_KEY}\n")
    if is_duplicate:
        run("remember", content="The shop has an API.")
    files_before = read_memory_files(project)
    with assert_raises_code("denied"):
        run("remember", content="The shop has an API.", **fields)
    assert read_memory_files(project) == files_before


@pytest.mark.parametrize(
    "content",
    [
        "The password is stored in the vault, as DB_PASSWORD.",
        "Staging runs postgres in test mode on port 5432.",
        "The root cause was an expired token.",
        "Fixed in commit 9fceb02d0ae598e95dc970b74767f19372d61af8.",
    ],
    # pytest exports the test id to the environment, where the hash would be classified as a secret.
    ids=["variable name", "variable values", "weak password", "commit hash"],
)
def test_ordinary_text_is_accepted(run, project, content):
    write_file(project / ".env", "APP_ENV=test\nDB_PORT=5432\nDB_PASSWORD=postgres\nMYSQL_PASSWORD=root\n")
    assert run("remember", content=content)["status"] == "created"


@pytest.mark.parametrize("dry_run", [False, True])
def test_ingest_reports_a_file_with_a_secret_and_continues(run, project, dry_run):
    write_file(project / "docs/access.md", f"# Access\n\n{PASSWORD_SENTENCE}\n")
    write_file(project / "docs/ports.md", "Staging uses 5432.\n")
    report = run("ingest_markdown", path="docs", dry_run=dry_run)
    [failure] = report["failed"]
    assert (report["added"], failure["file"]) == (1, "docs/access.md")
    assert "layer=agent" in failure["error"]
    assert "hunter2" not in str(report) + read_memory_files(project)


def test_item_actions_cannot_write_a_secret_to_a_memory(crib, run, project, home):
    text = f"---\nlayer: global\n---\n{PASSWORD_SENTENCE}\n"
    memory_id = run("remember", content="The database is PostgreSQL.")["id"]
    with assert_raises_code("denied", "secret"):
        create_item(crib, "access", text, "knowledge")
    with assert_raises_code("denied", "secret"):
        update_item(crib, memory_id, "knowledge", content=text)
    write_file(home / "knowledge/personal.md", text)
    update_item(crib, "personal", "knowledge")
    with assert_raises_code("denied", "secret"):
        crib.load("personal", source="user", destination="project")
    assert "hunter2" not in read_memory_files(project)


def test_a_memory_that_already_has_a_secret_can_be_superseded(run, project):
    write_file(project / ".ai/knowledge/access.md", f"---\nlayer: global\n---\n{PASSWORD_SENTENCE}\n")
    with assert_raises_code("denied"):
        run("remember", content="my database password is hunter3", supersedes="access")
    run("remember", content="The database reads DB_PASSWORD.", supersedes="access")
    assert [item["content"] for item in run("recall", query="database")["items"]] == ["The database reads DB_PASSWORD."]
