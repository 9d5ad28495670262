"""A sandboxed process sees the user's time zone."""

import shutil
import sys

import pytest

from tests.sandbox.conftest import newest_landlock_only
from tests.scripts.conftest import create_tool  # noqa: F401
from tests.swarm.support import ClaimedTask
from tests.upstream.support import add_server

PRINT_HOUR = "import time; print(time.localtime(0).tm_hour)"
CLOCK_SERVER = """
import json, sys, time
results = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "clock"}},
    "tools/list": {"tools": [{"name": "get_zone", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": time.tzname[0]}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
"""


@pytest.fixture(autouse=True)
def time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")


@pytest.mark.parametrize(
    "code",
    [
        "import time\ndef main(): return time.localtime(0).tm_hour",
        "#!/bin/bash\ndate -d @0 +%-H",
        "#!/usr/bin/env node\nconsole.log(new Date(0).getHours())",
    ],
    ids=["python", "bash", "node"],
)
def test_script_sees_time_zone(create_tool, code):  # noqa: F811
    assert create_tool(code)() == {"result": 9}


def test_sandboxed_server_sees_time_zone(crib):
    config = {"transport": "stdio", "command": sys._base_executable, "args": ["-c", CLOCK_SERVER]}
    add_server(crib, "clock", config, permissions={"read": ["."]})
    assert crib.execute("clock.get_zone")["result"] == "JST"


def test_swarm_command_sees_time_zone(crib):
    assert ClaimedTask(crib, "forge")("python", code=PRINT_HOUR)["stdout"] == "9\n"


@newest_landlock_only
async def test_zone_file_outside_system_directories_is_readable(sandbox, monkeypatch, tmp_path):
    zone_file = shutil.copy("/usr/share/zoneinfo/Asia/Tokyo", tmp_path / "zone")
    monkeypatch.setenv("TZ", f":{zone_file}")
    assert await sandbox.run_python(PRINT_HOUR) == "9"
    monkeypatch.setenv("TZ", "zone")
    monkeypatch.setenv("TZDIR", str(tmp_path))
    assert await sandbox.run_python(PRINT_HOUR) == "9"
    zone_file.write_text("private")
    assert await sandbox.filter_allowed([f"open('{zone_file}')"]) == []
