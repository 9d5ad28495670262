"""Third-party servers respond the same through Toolcrib as directly. They are installed on first use."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import SERVER_INFO_META_KEY, ElicitResult, PromptReference
from uv import find_uv_bin

from tests.support import require_program, write_file
from tests.upstream.support import add_server
from toolcrib.storage.files import acquire_file_lock

NPM_PACKAGES = [
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
]
NPM_OPTIONS = ["--no-audit", "--no-fund", "--ignore-scripts", "--before", "2027-01-02"]
REQUIREMENTS_FILE = Path(__file__).with_name("servers.txt")
CACHE_KEY = hashlib.sha256(
    str([NPM_PACKAGES, NPM_OPTIONS, REQUIREMENTS_FILE.read_bytes(), sys.version]).encode()
).hexdigest()[:12]
CACHE_DIRECTORY = Path.home() / ".cache/toolcrib-tests" / CACHE_KEY


@pytest.fixture(scope="session")
def programs():
    commands = [
        [require_program("npm"), "install", *NPM_OPTIONS, "--prefix", CACHE_DIRECTORY, *NPM_PACKAGES],
        [find_uv_bin(), "venv", "--clear", "--python", sys.executable, CACHE_DIRECTORY / "venv"],
        [
            find_uv_bin(),
            "pip",
            "install",
            "--compile-bytecode",
            "--python",
            CACHE_DIRECTORY / "venv",
            "-r",
            REQUIREMENTS_FILE,
        ],
    ]
    with acquire_file_lock(CACHE_DIRECTORY / "lock"):
        for command in [] if (CACHE_DIRECTORY / "done").exists() else commands:
            subprocess.run(command, check=True)
        (CACHE_DIRECTORY / "done").touch()
    return {
        path.name: str(path)
        for directory in ("node_modules/.bin", "venv/bin")
        for path in (CACHE_DIRECTORY / directory).iterdir()
    }


def dump_comparable_fields(model):
    """Return the wire form without the fields that only identify the server or the protocol version."""
    fields = model.model_dump(
        by_alias=True, exclude_none=True, exclude={"result_type", "ttl_ms", "cache_scope", "execution"}
    )
    return fields | {"_meta": {k: v for k, v in fields.get("_meta", {}).items() if k != SERVER_INFO_META_KEY}}


async def decline_elicitation(context, params):
    return ElicitResult(action="decline")


@pytest.fixture
def compare_with_direct_client(crib, connect, configure, programs, mode):
    async def compare_responses(name, args, calls, other_requests=()):
        configure('[rules]\nallow = ["real.*"]')
        command, options = programs[f"mcp-server-{name}"], {"mode": mode, "elicitation_callback": decline_elicitation}
        add_server(crib, "real", {"transport": "stdio", "command": command, "args": args})
        async with (
            Client(StdioServerParameters(command=command, args=args), **options) as direct,
            connect("--expose", "real.*", **options) as proxied,
        ):
            proxied_tools = {tool.name: dump_comparable_fields(tool) for tool in (await proxied.list_tools()).tools[4:]}
            assert proxied_tools == {
                tool.name: dump_comparable_fields(tool) for tool in (await direct.list_tools()).tools
            }
            for tool, arguments in calls:
                expected = dump_comparable_fields(await direct.call_tool(tool, arguments))
                assert dump_comparable_fields(await proxied.call_tool(tool, arguments)) == expected
                assert (
                    dump_comparable_fields(
                        await proxied.call_tool("execute", {"item_id": f"real.{tool}", "parameters": arguments})
                    )
                    == expected
                )
            for send_request in other_requests:
                assert dump_comparable_fields(await send_request(proxied)) == dump_comparable_fields(
                    await send_request(direct)
                )

    return compare_responses


async def test_everything_server_matches_direct_responses(compare_with_direct_client):
    calls = [
        ("echo", {"message": "héllo ${HOME} 🙂"}),
        ("get-sum", {"a": 1.5, "b": 2}),
        ("get-tiny-image", {}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("get-resource-links", {"count": 2}),
        ("get-structured-content", {"location": "Chicago"}),
        ("trigger-long-running-operation", {"duration": 0.1, "steps": 2}),
        ("trigger-elicitation-request", {}),
    ]
    other_requests = [
        lambda client: client.get_prompt("args-prompt", {"city": "Oslo"}),
        lambda client: client.read_resource("demo://resource/static/document/architecture.md"),
        lambda client: client.complete(
            PromptReference(name="completable-prompt"), {"name": "department", "value": "E"}
        ),
    ]
    await compare_with_direct_client("everything", [], calls, other_requests)


async def test_filesystem_server_matches_direct_responses(compare_with_direct_client, tmp_path):
    note, image = (
        write_file(tmp_path / "files/my nöte.txt", "one\r\ntwo\n"),
        write_file(tmp_path / "files/a.png", b"\x89PNG\0"),
    )
    calls = [
        ("read_text_file", {"path": str(note)}),
        ("read_media_file", {"path": str(image)}),
        ("write_file", {"path": str(note.with_name("new.txt")), "content": "x"}),
        ("directory_tree", {"path": str(note.parent)}),
        ("list_allowed_directories", {}),
        ("read_text_file", {"path": str(tmp_path / "outside.txt")}),
    ]
    await compare_with_direct_client("filesystem", [str(note.parent)], calls)


async def test_time_server_matches_direct_responses(compare_with_direct_client):
    zones = {"source_timezone": "Europe/Oslo", "target_timezone": "Asia/Tokyo"}
    calls = [("convert_time", zones | {"time": "12:00"}), ("get_current_time", {"timezone": "Nowhere/Land"})]
    await compare_with_direct_client("time", ["--local-timezone", "UTC"], calls)


async def test_git_server_matches_direct_responses(compare_with_direct_client, tmp_path):
    repository = write_file(tmp_path / "repository/a.txt", "a\n").parent
    for git_arguments in ("init", "add .", "-c user.name=T -c user.email=t@example.test commit -m first"):
        subprocess.run(
            [require_program("git"), *git_arguments.split()], cwd=repository, check=True, capture_output=True
        )
    write_file(repository / "a.txt", "b\n")
    repository_arguments = {"repo_path": str(repository)}
    calls = [(name, repository_arguments) for name in ("git_status", "git_log", "git_diff_unstaged")]
    await compare_with_direct_client(
        "git", ["--repository", str(repository)], [*calls, ("git_show", repository_arguments | {"revision": "missing"})]
    )


def test_sandbox_confines_a_real_server(crib, project, programs):
    readable_file, dotenv_file = (
        write_file(project / "docs/a.txt", "shown"),
        write_file(project / "docs/.env", "KEY=hidden"),
    )
    config = {"transport": "stdio", "command": programs["mcp-server-filesystem"], "args": ["${workspaceFolder}/docs"]}
    add_server(crib, "files", config, permissions={"read": ["docs"]})
    assert crib.execute("files.read_text_file", {"path": str(readable_file)})["result"] == {"content": "shown"}
    assert crib.execute("files.read_text_file", {"path": str(dotenv_file)})["ok"] is False
    assert crib.execute("files.create_directory", {"path": str(project / "docs/new")})["ok"] is False
