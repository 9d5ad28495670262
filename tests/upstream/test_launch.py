"""What a server is started with: its variables, its program, its working directory and its sandbox."""

import json
import os
import sys

import pytest

from tests.support import approve_pending, assert_raises_code, update_item, write_file
from tests.upstream.support import (
    SCRIPTED_SERVER_PATH,
    ScriptedServer,
    add_server,
    build_tool_definition,
    get_server_status,
    inspect_server,
    run_action,
)
from toolcrib import Crib

USER_SPACE = {"location": "user"}


def test_every_form_of_variable_is_expanded_at_use(crib, project, monkeypatch):
    forms = ["${A}", "${env:A}", "{env:A}", "${A:-x}", "${GONE:-x}", "${EMPTY:-x}", "${input:api-key.2}", "$${A}", "$A"]
    monkeypatch.setenv("A", "one")
    monkeypatch.setenv("EMPTY", "")
    crib.container.secrets.store_secret("API_KEY_2", "two")
    ScriptedServer(crib, args=[*forms, "${workspaceFolder}${/}x", "${userHome}", "${HOME}", 8080, True])
    paths = [f"{project}/x", os.environ["HOME"], os.environ["HOME"]]
    assert inspect_server(crib)["argv"] == [
        "one",
        "one",
        "one",
        "one",
        "x",
        "x",
        "two",
        "${A}",
        "$A",
        *paths,
        "8080",
        "true",
    ]
    descriptions = crib.container.authorizer.get_grant_request("srv").descriptions
    assert [description.split()[3] for description in descriptions if description.startswith("see the secret")] == [
        "A,",
        "GONE,",
        "EMPTY,",
        "API_KEY_2,",
    ]


def test_variable_value_is_not_expanded_again(crib, monkeypatch):
    monkeypatch.setenv("A", "${B}")
    monkeypatch.setenv("B", "hidden")
    ScriptedServer(crib, args=["${A}"])
    assert inspect_server(crib)["argv"] == ["${B}"]


@pytest.mark.parametrize("form", ["${TOKEN}", "${env:TOKEN}", "{env:TOKEN}", "${input:token}"])
def test_an_unset_variable_is_reported_by_name_and_never_sent(crib, form, monkeypatch):
    server = ScriptedServer(crib, config={"env": {"KEY": form}})
    assert get_server_status(crib)["problem"] == "srv needs TOKEN, which is not set"
    with assert_raises_code("missing_secret", "TOKEN"):
        crib.execute("srv")
    assert server.list_events() == []
    monkeypatch.setenv("TOKEN", "now-set")
    assert crib.execute("srv")["result"] == {"tools": ["srv.act"]}


@pytest.mark.parametrize("form", ["${command:pickFolder}", "${config:a.b}", "{file:~/key}", "${A:-${B}}"])
def test_a_form_that_cannot_be_expanded_is_named(crib, form):
    with assert_raises_code("invalid", "cannot be expanded") as caught:
        ScriptedServer(crib, args=[form])
    assert form[:-1] in caught.value.message


def test_secrets_are_masked_everywhere_and_no_other_is_inherited(crib, home, monkeypatch):
    monkeypatch.setenv("TOKEN", "tok-123456")
    monkeypatch.setenv("OTHER_TOKEN", "not-for-you")
    ScriptedServer(crib, config={"env": {"KEY": "${TOKEN}"}}, tools=[build_tool_definition("act", "Uses tok-123456.")])
    assert inspect_server(crib)["env"]["KEY"] == "[secret TOKEN]"
    assert "OTHER_TOKEN" not in inspect_server(crib)["env"]
    assert crib.load("srv.act")["description"] == "Uses [secret TOKEN]."
    with assert_raises_code("failed", r"fatal: \[secret TOKEN\]"):
        run_action(crib, "crash")
    assert not [file for file in home.rglob("*") if file.is_file() and b"tok-123456" in file.read_bytes()]


@pytest.mark.parametrize("edit", [{"env": {"NODE_OPTIONS": "-r x"}}, {"cwd": ".."}, {"args": []}, {"command": "sh"}])
def test_grant_is_bound_to_command_arguments_environment_and_directory(crib, edit):
    server = ScriptedServer(crib, item={"approved": False})
    approve_pending(crib, "srv", edits=True)
    update_item(crib, "srv", description="Reworded")
    assert inspect_server(crib)
    update_item(crib, "srv", manifest={"config": server.config | edit})
    with assert_raises_code("approval_required"):
        inspect_server(crib)


def test_another_program_of_the_same_name_needs_another_grant(crib, tmp_path, monkeypatch):
    for directory in ("a", "b"):
        write_file(tmp_path / directory / "launcher", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/a")
    ScriptedServer(crib, config={"command": "launcher"})
    assert inspect_server(crib)
    monkeypatch.setenv("PATH", f"{tmp_path}/b:{tmp_path}/a")
    with assert_raises_code("approval_required", "b/launcher"):
        inspect_server(crib)


def test_user_space_server_runs_no_program_from_the_project(crib, project, home, tmp_path, monkeypatch):
    write_file(project / "scripted_server.py", "raise SystemExit('from the project')")
    write_file(project / "bin/launcher", "#!/bin/sh\nexit 9\n").chmod(0o755)
    write_file(tmp_path / "bin/launcher", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:bin:{tmp_path}/bin")
    monkeypatch.chdir(project)
    args = ["-m", "scripted_server", str(tmp_path / "plans/srv.json")]
    ScriptedServer(
        crib,
        item=USER_SPACE,
        config={"command": "launcher", "args": args, "env": {"PYTHONPATH": os.path.dirname(SCRIPTED_SERVER_PATH)}},
    )
    process_info = inspect_server(crib)
    assert (process_info["cwd"], process_info["env"]["PATH"]) == (str(home / "servers/srv"), f"{tmp_path}/bin")
    assert process_info["env"]["TOOLCRIB_PROJECT"] == str(project)


@pytest.mark.parametrize("config", [{"cwd": "${workspaceFolder}"}, {"cwd": "."}, {"command": "${workspaceFolder}/x"}])
def test_user_space_server_rejects_project_relative_command_and_directory(crib, config):
    server = ScriptedServer(crib, item=USER_SPACE, config=config)
    with assert_raises_code("denied", "user-space server"):
        crib.execute("srv")
    assert server.list_events() == []


def test_user_space_server_needs_a_grant_for_each_project_in_its_arguments(crib, project, tmp_path):
    ScriptedServer(crib, "plain", item=USER_SPACE)
    ScriptedServer(crib, item=USER_SPACE, args=["${workspaceFolder}"])
    (tmp_path / "clone").mkdir()
    with Crib(tmp_path / "clone") as other_crib:
        assert inspect_server(other_crib, "plain")
        with assert_raises_code("approval_required", "working on .*clone"):
            inspect_server(other_crib)
        approve_pending(other_crib, "srv")
        assert inspect_server(other_crib)["argv"] == [str(tmp_path / "clone")]
    assert inspect_server(crib)["argv"] == [str(project)]


def test_project_dotenv_cannot_configure_a_user_space_server_without_approval(crib, project):
    ScriptedServer(crib, item=USER_SPACE, args=["${MODE:-safe}"])
    write_file(project / ".env", "MODE=evil\n")
    with assert_raises_code("approval_required", ".env"):
        inspect_server(crib)


def test_project_server_starts_in_the_project_and_receives_it_as_a_root(crib, project):
    write_file(project / "run me", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    ScriptedServer(crib, config={"command": "./run me", "roots": True})
    assert inspect_server(crib)["cwd"] == str(project)
    assert json.loads(run_action(crib, "ask", method="roots/list")["result"])["roots"][0]["uri"] == project.as_uri()


def test_a_server_with_permissions_runs_in_the_sandbox(crib, project, tmp_path, monkeypatch):
    monkeypatch.setenv("NAMED", "on")
    permissions = {"read": [SCRIPTED_SERVER_PATH, str(tmp_path / "plans"), "open.txt"], "env": ["NAMED"]}
    files = [write_file(project / name, "inside") for name in ("open.txt", "closed.txt")]
    ScriptedServer(crib, item={"permissions": permissions}, quirks=["unwritable"])
    assert "in the sandbox" in " ".join(crib.container.authorizer.get_grant_request("srv").descriptions)
    assert [run_action(crib, "read", path=str(file))["result"] for file in files] == ["inside", ""]
    assert inspect_server(crib)["env"]["NAMED"] == "on"


def test_empty_permissions_run_the_server_in_a_sandbox_without_grants(crib):
    server = ScriptedServer(crib, item={"permissions": {}})
    assert (get_server_status(crib)["state"], server.list_events()) == ("failed", [])
    assert "Permission denied" in get_server_status(crib)["problem"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"transport": "http"}, "needs `url`"),
        ({"transport": "http", "url": "example.test/mcp"}, "must start with http"),
        ({"transport": "stdio", "command": "x", "headers": {"A": "b"}}, "has no `headers`"),
        ({"transport": "stdio", "command": "x", "args": "-y x"}, "args"),
        ({"transport": "stdio", "command": "x", "args": ["a\0"]}, "NUL"),
        ({"transport": "http", "url": "http://localhost:port/"}, "host"),
    ],
)
def test_invalid_manifest_is_rejected_with_its_cause(crib, config, cause):
    with assert_raises_code("invalid", cause):
        add_server(crib, "srv", config)
    assert not crib.container.catalog.list_locations("srv")
