"""Masking and the run log, through the library, the command and an MCP client."""

import base64
import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest

from tests.support import approve_pending, assert_raises_code, call_execute, create_item
from tests.upstream.support import ScriptedServer, inspect_server, run_action
from toolcrib import CribError
from toolcrib.secrets.masking import mask_secrets

TOKEN = "q7Lm2-Xv9Rt4Zp8Kd"
REPORT = '''"""Write a report."""
import os, zipfile

def main(secret: str = "") -> dict:
    with zipfile.ZipFile(os.environ["TOOLCRIB_SCRATCH"] + "/report.zip", "w") as archive:
        archive.writestr("latest.txt", "test 5432" + os.environ.get(secret, ""))
    return {"latest": 5432, "order": "A-154321"}
'''
SHOW = '"""Show the token."""\nimport os\ndef main(): return "got " + os.environ["API_TOKEN"]'
LOGIN = '''"""Log in."""

def main(user: str, options: dict, password: str = "", fail: bool = False) -> str:
    message = f"{user} sent {password} and {options}"
    if fail:
        raise ValueError(message)
    return message
'''


def encode_base64(data):
    return base64.b64encode(data).decode()


def build_image_block(data):
    return {"type": "image", "mimeType": "image/png", "data": encode_base64(b"\x89PNG\r\n\x1a\n\0" + data)}


def build_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.txt", content * 20)
    return buffer.getvalue()


def build_text_result(text):
    return {"content": [{"type": "text", "text": text}]}


@pytest.fixture
def start_server(crib, monkeypatch):
    def start_scripted_server(name, value, **plan):
        monkeypatch.setenv(name, value)
        return ScriptedServer(crib, config={"env": {name: f"${{{name}}}"}}, **plan)

    return start_scripted_server


def test_granted_variables_that_are_not_secrets_leave_the_result_and_zip_intact(crib, monkeypatch):
    monkeypatch.setenv("APP_ENV", "test")
    monkeypatch.setenv("DB_PORT", "5432")
    create_item(crib, "report", REPORT, permissions={"env": ["APP_ENV", "DB_PORT"]})
    approve_pending(crib)
    reply = crib.execute("report")
    assert reply["result"] == {"latest": 5432, "order": "A-154321"}
    assert "note" not in reply
    assert zipfile.ZipFile(reply["files"][0]["path"]).read("latest.txt") == b"test 5432"


def test_a_binary_file_that_contains_a_secret_is_withheld(crib, home, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    create_item(crib, "report", REPORT, permissions={"env": ["API_TOKEN"]})
    approve_pending(crib)
    reply = crib.execute("report", {"secret": "API_TOKEN"})
    assert "files" not in reply
    assert reply["note"] == "report.zip was withheld: it contains the secret API_TOKEN"
    assert not list(home.glob(".cache/outputs/*/report.zip"))
    crib.execute("report")
    [clean_archive] = home.glob(".cache/outputs/*/report.zip")
    assert zipfile.ZipFile(clean_archive).testzip() is None


async def test_a_masked_reply_has_a_note_in_every_interface(cli, connect, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    expected = {"result": "got [secret API_TOKEN]", "note": "secrets were masked in this reply: API_TOKEN"}
    async with connect() as client:
        await call_execute(client, "show", {"content": SHOW, "permissions": {"env": ["API_TOKEN"]}}, action="create")
        cli("approve", "show", "--yes")
        result = await client.call_tool("execute", {"item_id": "show"})
    assert result.structured_content == expected
    assert expected["note"] in result.content[0].text
    assert expected["note"] in cli("run", "show").stdout


def test_a_weak_password_leaves_words_and_images_intact(crib, start_server):
    start_server("MYSQL_PASSWORD", "root")
    image = build_image_block(base64.b64decode("root" * 20) + b" root ")
    structured = {"root_cause": "chroot in /root", "user": "root", "login": "ssh://root@host"}
    result = {"content": [{"type": "text", "text": json.dumps(structured)}, image], "structuredContent": structured}
    reply = run_action(crib, "reply", result=result)
    assert reply.upstream == result
    assert "note" not in reply
    assert Path(reply["files"][0]["path"]).read_bytes() == base64.b64decode(image["data"])


def test_a_weak_password_is_masked_only_in_a_credential_context(crib, start_server):
    start_server("MYSQL_PASSWORD", "root")
    templates = [
        "password=%s",
        "app:%s@host",
        "mysql://root:%s@host/root",
        "scott/%s@host",
        "mysql -u root -p%s",
        "MYSQL_PASSWORD: '%s'",
        '{"user": "root", "password": "%s"}',
        '["--user", "root", "--password", "%s"]',
        "?user=root&password=%s&db=root",
        "<password>%s</password>",
        "CREATE USER root IDENTIFIED BY '%s'",
    ]
    reply = run_action(crib, "reply", result=build_text_result("\n".join(template % "root" for template in templates)))
    assert reply["result"].splitlines() == [template % "[secret MYSQL_PASSWORD]" for template in templates]


@pytest.fixture
def token_server(start_server):
    blob = {"uri": "db://dump", "blob": encode_base64(gzip.compress(TOKEN.encode() * 20))}
    resources = [{"uri": "db://dump", "name": "dump"}]
    return start_server("API_TOKEN", TOKEN, resources=resources, results={"resources/read": {"contents": [blob]}})


async def test_upstream_blocks_with_a_secret_are_withheld_and_the_client_gets_a_note(token_server, connect, mode):
    clean_image = build_image_block(b"pixels")
    archive = {"type": "resource", "resource": {"uri": "db://a.zip", "blob": encode_base64(build_zip(TOKEN))}}
    result = {"content": [clean_image, build_image_block(TOKEN.encode()), archive]}
    async with connect(mode=mode) as client:
        arguments = {"item_id": "srv.act", "parameters": {"do": "reply", "result": result}}
        clean, image, resource, note = (await client.call_tool("execute", arguments)).content
        dump = await client.read_resource("db://dump")
    assert clean.data == clean_image["data"]
    assert image.text == "[image withheld: it contains the secret API_TOKEN]"
    assert resource.resource.text == dump.contents[0].text == "[resource withheld: it contains the secret API_TOKEN]"
    assert note.text == f"[{dump.meta['toolcrib/note']}]" == "[secrets were masked in this reply: API_TOKEN]"


def test_base64_text_is_masked_and_encoded_again(crib, token_server):
    content = base64.encodebytes(f"{'# comment ' * 5}token: {TOKEN}\n".encode()).decode()
    reply = run_action(crib, "reply", result=build_text_result(json.dumps({"content": content})))
    assert base64.b64decode(json.loads(reply["result"])["content"]).endswith(b"token: [secret API_TOKEN]\n")


def test_a_base64_archive_in_a_string_is_withheld_only_if_it_contains_a_secret(crib, token_server):
    clean_archive = encode_base64(build_zip("no credentials"))
    reply = run_action(
        crib, "reply", result={"structuredContent": {"clean": clean_archive, "zip": encode_base64(build_zip(TOKEN))}}
    )
    assert reply["result"] == {"clean": clean_archive, "zip": "[secret API_TOKEN]"}


def test_a_password_that_only_the_expanded_config_shows_is_masked(crib):
    """An earlier import split a URL's password at its first `@`, and stored header values under arbitrary names."""
    stored = {"MCP_SRV_PASSWORD": "p", "TOOLCRIB_VALUE_SRV_ARGUMENT": "@ss1word@host/db", "MCP_SRV_U": "hunter2"}
    for name, value in stored.items():
        crib.container.secrets.store_secret(name, value)
    ScriptedServer(crib, args=["postgresql://app:${MCP_SRV_PASSWORD}${TOOLCRIB_VALUE_SRV_ARGUMENT}", "${MCP_SRV_U}"])
    assert inspect_server(crib)["argv"] == ["postgresql://app:[secret argument]@host/db", "[secret MCP_SRV_U value]"]


def test_number_literals_survive_masking(crib, cli, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    template = '{"token":"%s","wei":1.234567890123456789,"v":1.10}'
    script = f"#!/bin/bash\nprintf '{template}' \"$API_TOKEN\""
    create_item(crib, "price", script, manifest={"description": "Print a price."}, permissions={"env": ["API_TOKEN"]})
    approve_pending(crib)
    assert template % "[secret API_TOKEN]" in cli("run", "price").stdout


def test_a_numeric_secret_leaves_json_text_valid(crib, start_server):
    start_server("API_TOKEN", "4815162342108")
    reply = run_action(crib, "reply", result=build_text_result('{"id": 4815162342108, "price": 1.10}'))
    assert reply["result"] == '{"id": "[secret API_TOKEN]", "price": 1.10}'


@pytest.mark.parametrize(
    ("name", "value", "password"),
    [
        ("TOOLCRIB_VALUE_SRV_P", "Summer2026", "Summer2026"),
        ("TOOLCRIB_VALUE_SRV_ARGUMENT", "scott/tiger99@host", "tiger99"),
        ("TOOLCRIB_VALUE_SRV_URL", "postgresql://app:p@ss1word@host/db", "p@ss1word"),
    ],
)
def test_the_credential_part_of_a_stored_value_is_masked(crib, name, value, password):
    crib.container.secrets.store_secret(name, value)
    ScriptedServer(crib, args=[f"${{{name}}}"])
    message = f"cannot log in with {value}: {password} was rejected"
    with assert_raises_code("failed") as caught:
        run_action(crib, "error", error={"code": -32000, "message": message})
    assert message.replace(password, f"[secret {name}]") in caught.value.message
    assert password not in repr([caught.value.to_dict(), crib.container.run_log.list_recent_runs()])


@pytest.mark.parametrize("fail", [False, True])
def test_secret_arguments_are_masked_in_the_log_also_where_they_are_echoed(cli, crib, home, fail):
    create_item(crib, "login", LOGIN)
    options = {"hosts": [{"token": "t0k-nested"}], "max_tokens": 4096}
    arguments = {"user": "alice", "password": "swordfish", "options": options, "fail": fail}
    process = cli("run", "login", "--parameters", json.dumps(arguments), check=not fail)
    assert "alice sent swordfish" in process.stdout + process.stderr
    [run] = crib.container.run_log.list_recent_runs(tool="login")
    masked_options = {"hosts": [{"token": "[secret token]"}], "max_tokens": 4096}
    assert json.loads(run.arguments) == arguments | {"password": "[secret password]", "options": masked_options}
    assert "alice sent [secret password] and" in run.detail
    stored = b"".join(path.read_bytes() for path in home.rglob("log.db*"))
    assert b"swordfish" not in stored and b"t0k-nested" not in stored


def test_a_secret_argument_of_a_rejected_call_or_a_directive_is_not_logged(crib):
    with assert_raises_code("not_found"):
        crib.execute("missing", {"password": "swordfish"})
    create_item(crib, "guide", "---\ndescription: Log in.\ninputs: [password]\n---\nType {password}.", "directive")
    assert "Type swordfish." in crib.execute("guide", {"password": "swordfish"}, item_type="directive")["result"]
    assert len(crib.container.run_log.list_recent_runs()) == 2
    assert "swordfish" not in repr(crib.container.run_log.list_recent_runs())


def test_a_secret_argument_of_a_nested_call_is_masked_in_the_enclosing_row(crib):
    create_item(crib, "login", LOGIN)
    code = "await call('login', {'user': 'alice', 'options': {}, 'password': 'sword' + 'fish'})"
    assert "swordfish" in crib.execute("run_code", {"code": code})["result"]
    assert "swordfish" not in repr(crib.container.run_log.list_recent_runs())


def test_a_stored_secret_that_remember_refuses_is_not_logged(crib, project):
    (project / ".env").write_text(f"SHOP_KEY={TOKEN}")
    with pytest.raises(CribError):
        crib.execute("remember", {"content": f"use {TOKEN}"})
    assert "use [secret SHOP_KEY]" in crib.container.run_log.list_recent_runs()[0].arguments


def test_recognisable_secrets_are_masked_in_the_log(crib):
    create_item(
        crib, "echo", '"""Echo."""\ndef main(text: str): return {"session": {"access_token": "abc"}, "text": text}'
    )
    vendor_token = "ghp" + "_" + "a1B2c3" * 6
    for text in (f"use {vendor_token}", "my database password is hunter2", "x " * 240 + vendor_token, "plain words"):
        assert crib.execute("echo", {"text": text})["result"]["text"] == text
    runs = crib.container.run_log.list_recent_runs(tool="echo")
    assert runs[0].arguments == '{"text":"plain words"}'
    assert not [secret for secret in ("a1B2c3", "hunter2", '"abc"') if secret in repr(runs)]


@pytest.mark.parametrize(
    "data",
    [
        {"name": "password", "value": "root"},
        {"password": ["other", "root"], "user": "root"},
        [{"name": "password", "value": "root"}, {"value": "root"}, ["--password", "root", "root"]],
    ],
)
def test_json_text_is_masked_like_the_same_data(data):
    secrets = {"DB_PASSWORD": "root"}
    masked_data = mask_secrets(data, secrets)
    assert masked_data != data
    assert json.loads(mask_secrets(json.dumps(data, indent=1), secrets)) == masked_data
