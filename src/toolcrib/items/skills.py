"""Builds a tool for each script in the `scripts/` directory of a skill."""

import re
from dataclasses import replace
from typing import NamedTuple

from toolcrib.errors import CribError
from toolcrib.items.models import Item, ItemBundle
from toolcrib.items.parsing.tools import build_tool
from toolcrib.json_types import JsonObject

# Matches `scripts/fill_form.py`. A file in a subdirectory, or one whose name starts with `_`, is not a tool.
_SCRIPT_PATH = re.compile(r"scripts/(?P<stem>[A-Za-z0-9][A-Za-z0-9_-]{0,127})\.(?:py|sh|bash|js|mjs|cjs)")


class SkillScripts(NamedTuple):
    # Each has the id `<skill>.<script>`.
    tools: list[Item]
    # An error message for each script that is not a valid tool.
    problems: list[str]


def parse_skill_scripts(skill: Item) -> SkillScripts:
    """Return the tools of `skill`. A script that declares no `permissions` inherits those of the skill."""
    tools_by_id: dict[str, Item] = {}
    problems = []
    for match in filter(None, map(_SCRIPT_PATH.fullmatch, sorted(skill.bundle.files))):
        tool_id = f"{skill.id}.{match['stem']}"
        if existing_tool := tools_by_id.get(tool_id):
            problems.append(f"{match[0]} and {existing_tool.config['entrypoint']} are both {tool_id}")
            continue
        try:
            tools_by_id[tool_id] = _build_script_tool(skill, tool_id, match[0])
        except CribError as error:
            problems.append(error.message)
    return SkillScripts(_share_python_requirements(list(tools_by_id.values())), problems)


def has_skill_scripts(bundle: ItemBundle) -> bool:
    return any(map(_SCRIPT_PATH.fullmatch, bundle.files))


def _build_script_tool(skill: Item, tool_id: str, entrypoint: str) -> Item:
    inherited: JsonObject = {
        key: skill.metadata[key] for key in ("permissions", "dependencies") if key in skill.metadata
    }
    inherited["description"] = f"Run {entrypoint} of the skill {skill.id}."
    tool = build_tool(tool_id, skill.bundle, {"tool_type": "script", "entrypoint": entrypoint}, inherited=inherited)
    metadata = tool.metadata | {"version": skill.version}
    if not entrypoint.endswith(".py"):
        metadata["dependencies"] = []
    return replace(tool, metadata=metadata, parent=skill)


def _share_python_requirements(tools: list[Item]) -> list[Item]:
    """Give each Python script the requirements of all of them, because a skill has only one lock."""
    python_tools = [tool for tool in tools if tool.config["entrypoint"].endswith(".py")]
    shared_requirements: JsonObject = {
        "dependencies": sorted({dependency for tool in python_tools for dependency in tool.dependencies}),
        "requires_python": ",".join(sorted({tool.manifest.requires_python for tool in python_tools} - {""})),
    }
    return [
        replace(tool, metadata=tool.metadata | shared_requirements) if tool in python_tools else tool for tool in tools
    ]
