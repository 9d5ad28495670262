"""A tool type or a permission is added with its own modules and one enum member, and no other change.

Each test extends a copy of the package, and runs the real command on that copy.
"""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

import toolcrib
from tests.support import ADD, write_file

TEMPLATE_SPEC = """
from toolcrib.items.tool_types.spec import ToolTypeSpec

SPEC = ToolTypeSpec(
    config_schema={"required": ["text"], "properties": {"text": {"type": "string"}}},
    allowed_executors=("code",),
    get_default_executor=lambda item: "code",
    runner="toolcrib.runners.template:TemplateRunner",
)
"""
TEMPLATE_RUNNER = """
from toolcrib.execution.runner import ToolRunner

class TemplateRunner(ToolRunner):
    def __init__(self, project):
        self._project = project

    async def run_tool(self, tool, context):
        return tool.item.config["text"].format(project=self._project.name, **context.arguments)
"""
TEMPLATE_MANIFEST = {
    "tool_type": "template",
    "description": "Welcome a visitor.",
    "parameters": [{"name": "name", "type": "string", "required": True}],
    "config": {"text": "Welcome to {project}, {name}"},
}
PRINTER_SPEC = """
from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec

SPEC = PermissionSpec(
    description_template="print on {name} ({target})",
    manifest_schema=STRING_LIST_SCHEMA,
    name_pattern="[a-z]+",
    name_requirement="a printer's name",
    resolve_target=lambda name, project, secrets: (project / f"{name}.txt").read_text(),
)
"""


@pytest.fixture
def package_copy(tmp_path):
    # A parallel test may be writing bytecode, whose temporary files could disappear during the copy.
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(toolcrib.__file__).parent, tmp_path / "site/toolcrib", ignore=ignore)


@pytest.fixture
def extended_cli(cli, package_copy):
    """Return a `cli` that imports `package_copy` instead of the installed package."""
    return partial(cli, PYTHONPATH=str(package_copy.parent))


def add_enum_member(package_directory, enum_name, value):
    module = package_directory / "items/tool_manifest.py"
    # Insert it before the first member, which may follow a docstring or a comment.
    pattern = rf"(?ms)^class {enum_name}\(.*?^(?=    [A-Z_]+ = )"
    source, match_count = re.subn(pattern, rf"\g<0>    {value.upper()} = auto()\n", module.read_text())
    assert match_count == 1
    module.write_text(source)


def test_new_tool_type_needs_only_a_spec_a_runner_and_an_enum_member(package_copy, extended_cli, cli, project):
    write_file(package_copy / "items/tool_types/template.py", TEMPLATE_SPEC)
    write_file(package_copy / "runners/template.py", TEMPLATE_RUNNER)
    add_enum_member(package_copy, "ToolType", "template")
    create_command = ("create", "welcome", "--json", "--manifest")

    assert cli(*create_command, json.dumps(TEMPLATE_MANIFEST), check=False).json["code"] == "invalid"
    error = extended_cli(*create_command, json.dumps(TEMPLATE_MANIFEST | {"config": {"text": 1}}), check=False).json
    assert error["code"] == "invalid"
    assert "config.text" in error["error"]
    path = Path(extended_cli(*create_command, json.dumps(TEMPLATE_MANIFEST)).json["path"])

    hit = extended_cli("search", "welcome a visitor", "--json").json["items"][0]
    assert (hit["id"], hit["status"], hit["parameters"]) == ("welcome", "verified", {"name": "string, required"})
    assert extended_cli("show", "welcome", "--json").json["tool_type"] == "template"
    assert extended_cli("run", "welcome", "name=Ada", "--json").json == {"result": f"Welcome to {project.name}, Ada"}

    # The pipeline validates, verifies and logs its calls like those of any other type.
    assert extended_cli("run", "welcome", "--json", check=False).json["code"] == "invalid"
    write_file(path, path.read_text().replace("Welcome to", "Leave"))
    assert extended_cli("run", "welcome", "name=Ada", "--json", check=False).json["code"] == "modified"
    runs = extended_cli("log", "welcome", "--json").json["runs"]
    assert sorted(run["outcome"] for run in runs) == ["invalid", "modified", "ok"]


def test_new_permission_needs_only_a_spec_and_an_enum_member(package_copy, extended_cli, cli, project):
    write_file(package_copy / "items/permission_types/printer.py", PRINTER_SPEC)
    add_enum_member(package_copy, "PermissionKind", "printer")
    target_file = write_file(project / "office.txt", "first floor")
    create_command = ("create", "add", "--content", ADD, "--json", "--permissions")
    run_command = ("run", "add", "a=1", "--json")

    assert cli(*create_command, '{"printer": ["office"]}', check=False).json["code"] == "invalid"
    error = extended_cli(*create_command, '{"printer": ["OFFICE"]}', check=False).json
    assert "must be a printer's name" in error["error"]
    created = extended_cli(*create_command, '{"printer": ["office"]}').json
    assert created["approval"]["allows"] == ["print on office (first floor)"]

    assert extended_cli(*run_command, check=False).json["code"] == "approval_required"
    assert "print on office (first floor)" in extended_cli("approve", "add", "--yes").stderr
    assert extended_cli(*run_command).json == {"result": 2}

    # The grant is bound to the target that the user saw.
    write_file(target_file, "lobby")
    error = extended_cli(*run_command, check=False).json
    assert error["code"] == "approval_required"
    assert "print on office (lobby)" in error["error"]
