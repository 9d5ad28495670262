"""What an `api` tool sends: templates, bodies and credentials."""

import base64
import json
from urllib.parse import parse_qsl

import pytest

from tests.support import approve_pending, assert_raises_code, call_execute, create_item, write_file

SPECIAL_CHARACTERS = 'a/b?c=d&e#f "g" \\ %41 {h} ${TOKEN} é'
TOKEN = "s3cr3t-t0ken"
BASIC_HEADER = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
MANIFEST = """tool_id: weather
tool_type: api
description: Forecast for a latitude and longitude.
config: {method: GET, url_template: "URL/forecast?lat={lat}&lon={lon}", auth: {type: bearer, secret: TOKEN}}
parameters:
  - {name: lat, type: number, required: true}
  - {name: lon, type: number, required: true}
"""


@pytest.fixture(autouse=True)
def set_secrets(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("LOGIN", f"me:{TOKEN}")
    monkeypatch.setenv("WHO", "me")


async def test_agent_creates_an_api_tool_and_the_user_grants_its_host_and_secret(connect, cli, server):
    async with connect() as client:
        create_reply = await call_execute(
            client, "weather", {"content": MANIFEST.replace("URL", server.url)}, action="create"
        )
        assert create_reply["approval"]["allows"] == [
            f"connect to 127.0.0.1:{server.port}",
            "see the secret TOKEN, from the environment",
        ]
        assert (await call_execute(client, "weather", {"lat": 1.5, "lon": -2}))["code"] == "approval_required"
        assert server.seen == []
        cli("approve", "weather", "--yes")
        result = (await call_execute(client, "weather", {"lat": 1.5, "lon": "-2"}))["result"]
    assert result["path"] == "/forecast?lat=1.5&lon=-2"
    assert server.seen[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert result["headers"]["Authorization"] == "Bearer [secret TOKEN]"


@pytest.mark.parametrize(
    ("path", "arguments", "expected_path"),
    [
        ("/u/{a}", {"a": "x/y z?"}, "/u/x%2Fy%20z%3F"),
        ("/u/{{a}}", {"a": 0}, "/u/0"),
        ("/u/{+a}", {"a": "docs/read me.md"}, "/u/docs/read%20me.md"),
        ("/s?a={a}&b={b}&c=1", {"b": False}, "/s?b=false&c=1"),
        ("/s?a={a}", {"a": [1, "x&y"]}, "/s?a=1&a=x%26y"),
        ("/s?own=1&a={a}", {"a": {"own": 2}}, "/s?own=1&a=%7B%22own%22%3A2%7D"),
        ("/s?q=is:open+{a}", {"a": "x y", "b": ""}, "/s?q=is:open+x%20y&b="),
        ("/s", {"a": "${TOKEN}"}, "/s?a=%24%7BTOKEN%7D"),
    ],
)
def test_arguments_are_encoded_in_the_url(create_api_tool, path, arguments, expected_path):
    assert create_api_tool(path, ["a", "b"])(**arguments)["path"] == expected_path


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "a/../../b", None])
@pytest.mark.parametrize("path", ["/items/{a}", "/items/{+a}"])
def test_argument_cannot_change_the_path(create_api_tool, server, path, value):
    with assert_raises_code("invalid"):
        create_api_tool(path, ["a"], "DELETE")(a=value)
    assert server.seen == []


def test_partial_and_undeclared_arguments_are_rejected(create_api_tool):
    with assert_raises_code("invalid", "without b"):
        create_api_tool("/s?at={a},{b}", ["a", "b"])(a=1)
    with assert_raises_code("invalid", "no parameter _method"):
        create_api_tool("/s")(_method="DELETE")


def test_header_templates_are_rendered_and_line_breaks_are_rejected(create_api_tool, server):
    call = create_api_tool("/", ["a", "b"], headers={"X-A": "v={a}", "X-B": "{b}", "X-N": 2, "Cookie": "a={a}; b={b}"})
    headers = call(a="x; admin=1")["headers"]
    assert (headers["X-A"], headers["X-N"], headers["Cookie"]) == ("v=x; admin=1", "2", "a=x%3B%20admin=1")
    assert "X-B" not in headers
    with assert_raises_code("invalid", "line break"):
        call(a="x\r\nX-Admin: 1")
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "body",
    [
        {"text": "{a}", "n": "{b}", "in": [{"say": "<{a}>"}], "absent": "{c}"},
        '{"text": "{a}", "n": {b}, "in": [{"say": "<{a}>"}], "absent": {c}}',
    ],
)
def test_a_json_body_keeps_types_and_its_shape(create_api_tool, server, body):
    create_api_tool("/", "abc", "POST", body=body)(a=SPECIAL_CHARACTERS, b=[2])
    assert json.loads(server.seen[0].body) == {
        "text": SPECIAL_CHARACTERS,
        "n": [2],
        "in": [{"say": f"<{SPECIAL_CHARACTERS}>"}],
    }
    assert server.seen[0].headers["Content-Type"] == "application/json"


@pytest.mark.parametrize("body", [{"x": "{a}", "y": "1"}, "x={a}&y=1"])
def test_form_body_is_url_encoded(create_api_tool, body):
    call = create_api_tool("/", "a", "POST", body=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert parse_qsl(call(a=SPECIAL_CHARACTERS)["body"]) == [("x", SPECIAL_CHARACTERS), ("y", "1")]


def test_default_text_and_xml_bodies_are_encoded(create_api_tool):
    assert create_api_tool("/", "ab", "POST")(a=1)["body"] == '{"a":1}'
    assert create_api_tool("/", "a", "POST", body="it costs $${a}")(a=5)["body"] == "it costs $5"
    xml = create_api_tool("/", "a", "POST", body="<a>{a}</a>", headers={"Content-Type": "text/xml"})
    assert xml(a="</a><b>")["body"] == "<a>&lt;/a&gt;&lt;b&gt;</a>"


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        *[
            (auth, "Authorization", f"Bearer {TOKEN}")
            for auth in (
                {"type": "bearer", "secret": "TOKEN"},
                {"type": "Bearer", "token_env": "TOKEN"},
                {"type": "bearer", "token": "${TOKEN}"},
                {"type": "http", "scheme": "bearer", "env": "TOKEN"},
                {"bearer": "TOKEN"},
                {"bearer": {"env_var": "$TOKEN"}},
                "bearer:TOKEN",
                "Bearer ${TOKEN}",
                "env:TOKEN",
            )
        ],
        ({"type": "basic", "secret": "LOGIN"}, "Authorization", BASIC_HEADER),
        ({"type": "basic", "username": "me", "password": "${TOKEN}"}, "Authorization", BASIC_HEADER),
        ({"username_env": "WHO", "password_env": "TOKEN"}, "Authorization", BASIC_HEADER),
        ({"type": "api_key", "secret": "TOKEN"}, "X-API-Key", TOKEN),
        ({"type": "api-key", "header": "X-Key", "key_env": "TOKEN"}, "X-Key", TOKEN),
        ({"header": "Authorization", "prefix": "token", "secret": "TOKEN"}, "Authorization", f"token {TOKEN}"),
        ([{"type": "apiKey", "in": "cookie", "name": "sid", "secret": "TOKEN"}], "Cookie", f"sid={TOKEN}"),
    ],
)
def test_each_form_of_auth_sends_its_header(create_api_tool, server, auth, header, value):
    echoed = create_api_tool("/", auth=auth)()
    assert server.seen[0].headers[header] == value
    assert "[secret" in echoed["headers"][header]


def test_secrets_in_the_query_and_in_templates_are_sent_and_masked(create_api_tool, server, home):
    create_api_tool("/s", ["key"], auth={"type": "api_key", "in": "query", "name": "key", "secret": "TOKEN"})(
        key="mine"
    )
    echoed = create_api_tool("/bot${TOKEN}/send", headers={"Authorization": "Bot ${TOKEN}"})()
    assert [request.path for request in server.seen] == [f"/s?key={TOKEN}", f"/bot{TOKEN}/send"]
    assert server.seen[1].headers["Authorization"] == f"Bot {TOKEN}"
    assert TOKEN not in json.dumps(echoed)
    assert not any(TOKEN.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_a_secret_that_is_not_set_is_named(create_api_tool, server, crib, project):
    call = create_api_tool("/", auth={"type": "bearer", "secret": "OTHER_TOKEN"})
    with assert_raises_code("missing_secret", "OTHER_TOKEN"):
        call()
    write_file(project / ".env", "OTHER_TOKEN=from-the-file\n")
    approve_pending(crib, "api_0")
    call()
    assert [request.headers["Authorization"] for request in server.seen] == ["Bearer from-the-file"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"url_template": "https://{a}.example/"}, "fixed host"),
        ({"url_template": "https://api.example{a}"}, "fixed host"),
        ({"url_template": "https://api.example:{a}/"}, "fixed host"),
        ({"url_template": "https://{a}@api.example/"}, "use `auth`"),
        ({"url_template": "https://api.example/{?a}"}, "name in braces"),
        ({"url_template": "https://api.example/${a}"}, "would be a secret"),
        ({"headers": {"Host": "{a}"}}, "not a header that a tool can set"),
        ({"headers": {"{a}": "1"}}, "not a header that a tool can set"),
        ({"headers": {"Authorization": "Bearer pasted_value123"}}, "put the secret in .env"),
        ({"headers": {"X-API-Key": "$TOKEN"}}, "put the secret in .env"),
        ({"query": {"{a}": 1}}, "only values are filled in"),
        ({"body": {"x": [{"{a}": "{a}"}]}}, "only values are filled in"),
        ({"body": {"x": 1}}, "a would not be sent"),
        ({"body": '{"x": {a}'}, "not JSON"),
        ({"header": {"X": "1"}}, "config.header is not known"),
        ({"auth": {"type": "digest", "secret": "TOKEN"}}, "type is not known"),
        ({"auth": {"type": "api_key", "in": "query", "secret": "TOKEN"}}, "`name` must say"),
        ({"auth": {"type": "bearer", "token": "pasted_value123"}}, "the secret's name"),
    ],
)
def test_invalid_config_is_rejected_before_signing(crib, config, cause):
    config = {"method": "POST", "url_template": "https://api.example/"} | config
    with assert_raises_code("invalid", cause) as caught:
        create_item(
            crib, "x", manifest={"tool_type": "api", "description": "X.", "config": config, "parameters": ["a"]}
        )
    assert "pasted_value123" not in caught.value.message


def test_a_key_in_the_query_leaves_the_other_pairs_as_they_are(create_api_tool, server, monkeypatch):
    monkeypatch.setenv("KEY", "a&b+c d")
    auth = {"type": "api_key", "in": "query", "name": "key", "secret": "KEY"}
    call = create_api_tool("/x?flag&ids=1,2", [{"name": "more", "type": "object"}], auth=auth, styles={"more": "pairs"})
    assert "[secret KEY]" in call(more={"q": "a b", "key": "mine"})["path"]
    assert server.seen[0].path == "/x?flag&ids=1,2&q=a%20b&key=a%26b%2Bc%20d"
