"""Creates and inspects the upstream servers that tests use."""

import json
import os
import sys
import time
from pathlib import Path

from tests.support import approve_pending, create_item, write_file

SCRIPTED_SERVER_PATH = str(Path(__file__).with_name("scripted_server.py"))


def build_tool_definition(name, description="Does a thing.", **fields):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}} | fields


def add_server(crib, name, config, *, location="project", approved=True, **manifest):
    create_item(crib, name, manifest={"tool_type": "mcp_server", "config": config, **manifest}, location=location)
    if approved:
        approve_pending(crib, name)


class ScriptedServer:
    """An `mcp_server` item that runs `scripted_server.py`, with the plan file that controls it."""

    def __init__(self, crib, name="srv", *, config=None, args=(), item=None, **plan):
        self.plan_file = crib.container.project.parent / "plans" / f"{name}.json"
        self.write_plan(**{"tools": [build_tool_definition("act")]} | plan)
        self.config = {
            "transport": "stdio",
            "command": sys.executable,
            "args": ["-S", SCRIPTED_SERVER_PATH, str(self.plan_file), *args],
        }
        add_server(crib, name, self.config | (config or {}), **(item or {}))

    def write_plan(self, **plan):
        write_file(self.plan_file, json.dumps(plan))

    def list_events(self, prefix=""):
        log_file = self.plan_file.with_suffix(".log")
        return [
            line for line in (log_file.read_text().splitlines() if log_file.exists() else []) if line.startswith(prefix)
        ]


def run_action(crib, action, server="srv", **arguments):
    return crib.execute(f"{server}.act", {"do": action, **arguments})


def inspect_server(crib, server="srv"):
    return run_action(crib, "look", server)["result"]


def get_server_status(crib, name="srv"):
    crib.container.catalog.invalidate()
    statuses = crib.container.server_status.list_server_statuses()
    return next(status.to_dict() for status in statuses if status.id == name)


def is_process_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def wait_until(condition):
    """Poll `condition`, for a change in another process that has no event to wait on."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
