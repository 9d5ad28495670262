import json
import textwrap
from pathlib import Path
from unittest.mock import ANY

import pyjson5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import TOOLCRIB
from tests.support import write_file
from toolcrib.client_specs.registry import CLIENT_NAMES, get_client_spec
from toolcrib.clients.entries import iter_server_entries
from toolcrib.clients.jsonc import set_member
from toolcrib.clients.settings_file import SettingsFile

COMMENTED_SETTINGS = """\
// Mine.
{
\t"theme": "a // b", /* kept */
\t"servers": { // beside
\t\t// about one
\t\t"one": {"command": "x", "args": ["}",],},
\t},
}
"""
member_names = st.sampled_from(["a", "b", "servers", 'q"/*', "é"])
json_values = st.recursive(
    st.booleans() | st.text("a/*}\\,\"' "),
    lambda inner: st.lists(inner) | st.dictionaries(member_names, inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.dictionaries(member_names, json_values),
    member_names,
    st.none() | json_values,
    st.sampled_from([None, 2, "\t"]),
    st.booleans(),
)
def test_set_member_changes_only_that_member(servers, name, value, indent, has_comments):
    text = json.dumps({"before": [1], "servers": servers, "after": {}}, indent=indent)
    text = text.replace("\n", " // note\n") if has_comments else text
    edited = set_member(text, ["servers", name], value)
    expected = {key: member for key, member in (servers | {name: value}).items() if member is not None}
    assert (pyjson5.decode if has_comments else json.loads)(edited) == {"before": [1], "servers": expected, "after": {}}
    assert name in servers or edited.count("// note") == text.count("// note")


@pytest.mark.parametrize("name", CLIENT_NAMES)
def test_each_client_is_connected_and_disconnected(cli, name):
    path = get_client_spec(name).choose_settings_file()
    assert cli("connect", name, "--json").json["path"] == str(path)
    assert '"serve"' in path.read_text()
    assert cli("connect", name, "--json").json["status"] == "unchanged"
    cli("connect", name, "--undo")
    assert not path.exists()


@pytest.mark.parametrize("encode_text", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_connect_and_undo_change_only_the_toolcrib_entry(cli, project, encode_text):
    path = write_file(project / ".vscode/mcp.json", encode_text(COMMENTED_SETTINGS))
    cli("connect", "vscode", "--scope", "project")
    entry = json.dumps({"type": "stdio", "command": "toolcrib", "args": ["serve"]}, indent="\t")
    toolcrib_member = textwrap.indent(f'"toolcrib": {entry},\n', "\t\t")
    assert path.read_bytes() == encode_text(COMMENTED_SETTINGS.replace("// beside\n", "// beside\n" + toolcrib_member))
    write_file(path, path.read_bytes().replace(b"Mine", b"Ours"))
    cli("connect", "vscode", "--scope", "project", "--undo")
    assert path.read_bytes() == encode_text(COMMENTED_SETTINGS.replace("Mine", "Ours"))


def test_connect_preserves_toml_comments_symlink_and_mode(cli, home, tmp_path):
    text = '# Mine.\nmodel = "m"  # why\n\n[mcp_servers.one]\ncommand = "x"\n\n[other]\nkey = 1\n'
    target = write_file(tmp_path / "dotfiles/codex.toml", text)
    target.chmod(0o640)
    (link := home.parent / ".codex/config.toml").parent.mkdir()
    link.symlink_to(target)
    backup = cli("connect", "codex", "--json").json["backup"]
    assert set(text.splitlines()) < set(target.read_text().splitlines())
    assert (link.is_symlink(), target.stat().st_mode & 0o777, backup.startswith(str(home))) == (True, 0o640, True)
    cli("connect", "codex", "--undo")
    assert target.read_text() == text


@pytest.mark.parametrize(
    "text", ['{\n"mcpServers": {"a": "s3cret"\n', "[]", '{"mcpServers": []}', '{"a": 1}'.encode("utf-16")]
)
def test_a_file_that_does_not_parse_is_never_overwritten(cli, home, text):
    path = write_file(home.parent / ".cursor/mcp.json", text)
    before, process = path.read_bytes(), cli("connect", "cursor", check=False)
    assert (process.returncode, path.read_bytes()) == (1, before)
    assert str(path) in process.stderr
    assert "s3cret" not in process.stderr


def test_removing_a_table_keeps_the_comment_of_the_next_table(tmp_path):
    file = SettingsFile(
        write_file(tmp_path / "a.toml", '[mcp_servers.one]\ncommand = "x"\n\n# Why.\n[other]\nkey = 1\n')
    )
    file.set_value(["mcp_servers", "one"], None)
    assert file.encode_content().strip() == b"# Why.\n[other]\nkey = 1"


def test_connect_updates_the_program_path_and_keeps_custom_flags(cli, home, project):
    custom_entry = {
        "command": "/gone/toolcrib",
        "args": ["serve", "--project", "/old", "--agent", "reader"],
        "env": {"A": "b"},
    }
    path = write_file(home.parent / ".cursor/mcp.json", json.dumps({"mcpServers": {"crib": custom_entry}}))
    cli("connect", "cursor", "--project", project)
    updated_entry = custom_entry | {
        "command": TOOLCRIB,
        "args": ["serve", "--agent", "reader", "--project", str(project)],
    }
    assert json.loads(path.read_text()) == {"mcpServers": {"crib": updated_entry}}
    write_file(path, path.read_text() + "\n")
    cli("connect", "cursor", "--undo")
    assert json.loads(path.read_text()) == {"mcpServers": {"crib": custom_entry}}


def test_undo_works_after_the_backup_was_deleted(cli, home):
    path = write_file(home.parent / ".cursor/mcp.json", '{"mcpServers": {}}')
    Path(cli("connect", "cursor", "--json").json["backup"]).unlink()
    cli("connect", "cursor", "--undo")
    assert json.loads(path.read_text()) == {"mcpServers": {}}


def test_entry_changed_during_the_prompt_is_not_removed(crib, home):
    path = write_file(home.parent / ".claude.json", '{"mcpServers": {"db": {"command": "old"}}}')
    connection = crib.container.client_connector.get_connection("claude-code", in_project=False)
    confirmed_entries = list(iter_server_entries(SettingsFile(path), connection.client, "user", crib.container.project))
    write_file(path, path.read_text().replace("old", "new"))
    assert connection.connect(confirmed_entries, None).removed == []
    assert list(json.loads(path.read_text())["mcpServers"]) == ["toolcrib", "db"]


def test_connect_preserves_lone_surrogates(cli, home):
    history = {"\ud83d": ["cut \ud83d", "\ude00 whole 😀", "\\ud83d"]}
    path = write_file(home.parent / ".claude.json", json.dumps(history))
    cli("connect", "claude-code")
    assert json.loads(path.read_text()) == history | {"mcpServers": {"toolcrib": ANY}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1\n "b": 2}', "Expected comma or '}' on line 2, found '\"'"),
        ("{\n\n“a”: 1}", "Expected key on line 3, found '“'"),
        ('{"a": \x1b}', "Expected value on line 1, found '\\x1b'"),
    ],
)
def test_syntax_error_names_the_line_and_character(cli, project, text, cause):
    assert cause in cli("import", write_file(project / "servers.json", text), check=False).stderr
