"""Masking changes no result that is free of secrets, and never makes JSON, base64 or a binary file invalid."""

import base64
import io
import json
import string
import tempfile
import zipfile
from decimal import Decimal
from pathlib import Path

from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from toolcrib.runners.script.output_files import attach_output_files
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import Reply

deterministic = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
VARIABLES = {"APP_ENV": "test", "DB_PORT": "5432", "MYSQL_PASSWORD": "root", "API_TOKEN": "q7Lm2-Xv9Rt4Zp8Kd"}
WORDS = ["test", "latest", "5432", "A-154321", "root", "root_cause", "/root", "root@host", "q7Lm2", "Xv9Rt4Zp8Kd"]
SYNTAX = ['"', "\\", "\n", "{", "}", "[", "]", ",", ": ", " ", "é", "1.10"]
ORDINARY_TEXT = st.lists(st.sampled_from(WORDS + SYNTAX), max_size=8).map(" ".join)
SECRETS = st.one_of(
    st.sampled_from(["nabc12345", "u00e9x1234", '1","2345', 'ab"]cd12', "ab[1]cd99", "p@ss/1&word", "pässwörd1"]),
    st.integers(10**9, 10**15).map(str),
    st.text(string.ascii_letters + string.digits + '"\\/+{},:', min_size=8, max_size=30).map("k9{}".format),
)


def build_json_strategy(texts, numbers):
    return st.recursive(
        st.none() | st.booleans() | numbers | texts,
        lambda children: st.lists(children, max_size=4) | st.dictionaries(texts, children, max_size=4),
        max_leaves=10,
    )


def iter_strings(value):
    if isinstance(value, dict):
        yield from iter_strings([*value, *value.values()])
    elif isinstance(value, list):
        for child in value:
            yield from iter_strings(child)
    else:
        yield str(value)


@deterministic
@given(build_json_strategy(ORDINARY_TEXT, st.sampled_from([5432, 154321, 5432.5])), st.binary(max_size=200))
def test_a_result_without_a_secret_is_unchanged(value, data):
    encoded = base64.b64encode(data).decode() + "\n" + "root" * 10
    result = [value, json.dumps(value), f"log: {json.dumps(value, indent=1)}", encoded, Decimal("5432.10")]
    assert repr(mask_secrets(result, VARIABLES)) == repr(result)


@deterministic
@given(st.data(), SECRETS, st.booleans(), st.sampled_from(["", "[12:30] error: "]))
def test_json_text_stays_valid_and_loses_the_secret(data, secret, ensure_ascii, prefix):
    texts = st.lists(st.sampled_from([secret, secret[1:], *SYNTAX]), max_size=4).map("".join)
    numbers = st.just(int(secret)) if secret.isdigit() else st.integers()
    value = data.draw(build_json_strategy(texts, numbers))
    document = json.dumps([value, json.dumps([value])], ensure_ascii=ensure_ascii, separators=(",", ":"))
    masked = json.loads(mask_secrets(prefix + document, {"API_TOKEN": secret}).removeprefix(prefix))
    if isinstance(masked, list) and len(masked) == 2:
        masked[1] = json.loads(masked[1])
    assert not any(secret in text for text in iter_strings(masked))


@deterministic
@given(SECRETS, ORDINARY_TEXT, ORDINARY_TEXT, st.sampled_from([base64.b64encode, base64.encodebytes]))
def test_base64_text_stays_valid_and_loses_the_secret(secret, before, after, encode):
    masked = mask_secrets(encode(f"{before} {secret} {after}".encode()).decode(), {"API_TOKEN": secret})
    decoded = base64.b64decode("".join(masked.split()), validate=True).decode()
    assert secret not in decoded
    assert "[secret API_TOKEN]" in decoded


@deterministic
@given(st.binary(max_size=100), st.binary(max_size=100), st.booleans())
@example(base64.b64decode("AAAA" + "Ab9z" * 20)[:-1], b"", False)
def test_base64_binary_data_is_unchanged_or_withheld_whole(before, after, has_secret):
    secret = "Ab9zA"
    assume(secret.encode() not in before + after)
    middle = secret.encode() if has_secret else b""
    encoded = base64.b64encode(b"\0\0\0" + before + middle + after).decode()
    assert mask_secrets(encoded, {"API_TOKEN": secret}) == ("[secret API_TOKEN]" if has_secret else encoded)


@settings(deterministic, max_examples=60)
@given(ORDINARY_TEXT, st.booleans(), st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
def test_a_binary_file_is_unchanged_or_withheld(crib, text, has_secret, compression):
    if has_secret:
        text += VARIABLES["API_TOKEN"]
    buffer, reply = io.BytesIO(), Reply(result=None)
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr(zipfile.ZipInfo("latest.txt"), text, compression)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "report.zip").write_bytes(buffer.getvalue())
        attach_output_files(reply, scratch, crib.container.settings, VARIABLES)
    contents = [Path(file["path"]).read_bytes() for file in reply.get("files", [])]
    assert contents == ([] if has_secret else [buffer.getvalue()])
    assert ("withheld" in reply.get("note", "")) == has_secret
