"""Any argument value changes only its own position in the request, and is sent unaltered."""

import json
from urllib.parse import parse_qsl, unquote

from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib import CribError
from toolcrib.items.models import ItemBundle
from toolcrib.items.parsing.tools import build_tool
from toolcrib.runners.http.request import build_request

PIECES = [*"/\\?#&=@:;%+. \t\r\n\0{}\"'", "..", "//", "%2e", "%2F", "{a}", "${KEY}", "@other.example"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)
deterministic_settings = settings(derandomize=True, database=None, max_examples=500, deadline=None)


def try_build_request(config, value):
    manifest = {"tool_type": "api", "description": "X.", "parameters": ["a"], "config": {"method": "POST"} | config}
    tool = build_tool("x", ItemBundle("x", "tool", "x.yaml", {"x.yaml": b""}), manifest)
    try:
        return build_request(tool, {"a": value}, {"KEY": "s3cr3t"})
    except CribError as error:
        assert error.code == "invalid"
        return None


def has_dot_segment(value):
    return bool({".", ".."} & set(value.replace("\\", "/").split("/")))


@deterministic_settings
@given(TEXTS)
def test_value_stays_in_its_path_segment(value):
    request = try_build_request({"url_template": "https://api.example/v1/{a}/end?k=1"}, value)
    assert (request is None) == (value == "" or has_dot_segment(value))
    if request:
        path, _, query = request.url.raw_path.decode().partition("?")
        assert (request.url.netloc, query) == (b"api.example", "k=1")
        assert list(map(unquote, path.split("/"))) == ["", "v1", value, "end"]


@deterministic_settings
@given(TEXTS)
def test_multi_segment_value_stays_in_the_path(value):
    request = try_build_request({"url_template": "https://api.example/{+a}"}, value)
    assert (request is None) == ("" in value.split("/") or has_dot_segment(value))
    if request:
        assert (request.url.netloc, request.url.query, request.url.path) == (b"api.example", b"", f"/{value}")


@deterministic_settings
@given(TEXTS)
def test_value_stays_in_its_query_parameter(value):
    config = {"url_template": "https://api.example?x={a}&y=({a})", "query": {"z": "{a}"}}
    url = try_build_request(config | {"auth": {"query": "key", "secret": "KEY"}}, value).url
    assert (url.netloc, url.path, url.fragment) == (b"api.example", "/", "")
    pairs = parse_qsl(url.query.decode(), keep_blank_values=True)
    assert pairs == [("x", value), ("y", f"({value})"), ("z", value), ("key", "s3cr3t")]


@deterministic_settings
@given(TEXTS)
def test_value_stays_in_its_header_and_body_field(value):
    config = {"url_template": "https://api.example/", "body": '{"x": "<{a}>", "y": {a}}'}
    assert json.loads(try_build_request(config, value).content) == {"x": f"<{value}>", "y": value}
    if request := try_build_request(config | {"headers": {"X-A": "<{a}>"}}, value):
        assert set(request.headers) == {*try_build_request(config, "").headers, "x-a"}
        assert dict(request.headers.raw)[b"X-A"] == f"<{value}>".encode()
        assert not {"\r", "\n", "\0"} & set(value)
