"""Finds, validates and parses the persona files in a space's `agents/` directory."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode, ValidationProblem, build_invalid_item_error
from toolcrib.items.json_schema import STRING_LIST_SCHEMA, build_object_schema, find_schema_violations
from toolcrib.items.manifests.fields import normalize_list
from toolcrib.items.models import ID_PATTERN, ItemBundle
from toolcrib.toolbox.calls import matches_any_pattern

DEFAULT_AGENT_SUFFIX = "-001"
_MAX_FILE_BYTES = 100_000
_MAX_ID_LENGTH = 60
_MAX_EXAMPLES = 200
_FORMAT_HINT = "the `swarm` help topic shows a persona's file"
_TEXT_SCHEMA = {"type": "string", "minLength": 1}
_PERSONA_SCHEMA = build_object_schema(
    {
        "name": _TEXT_SCHEMA,
        "description": _TEXT_SCHEMA,
        "instructions": _TEXT_SCHEMA,
        "tools": STRING_LIST_SCHEMA,
        "examples": STRING_LIST_SCHEMA | {"maxItems": _MAX_EXAMPLES},
    },
    ["description", "instructions", "tools"],
)


@dataclass(frozen=True)
class Persona:
    id: str
    # `project`, `user` or `builtin`.
    space: str
    description: str
    instructions: str
    # Its toolkit, as patterns of tool ids.
    tool_patterns: tuple[str, ...]
    # Tasks that suit it. The auction compares a new task with these.
    examples: tuple[str, ...]
    source_text: str

    @property
    def default_agent_id(self) -> str:
        """The agent that works as this persona, unless a task names another."""
        return f"{self.id}{DEFAULT_AGENT_SUFFIX}"

    @property
    def can_write_files(self) -> bool:
        return matches_any_pattern("write_file", self.tool_patterns)


def list_persona_files(space_directory: Path, pattern: str = "[!.]*") -> list[Path]:
    paths = (space_directory / "agents").glob(pattern)
    return sorted(path for path in paths if path.suffix.lower() in (".yaml", ".yml"))


def read_persona(path: Path, space: str, space_directory: Path) -> Persona:
    """Return the persona in the file `path`, or raise `invalid`."""

    def build_error(problem: str) -> CribError:
        return CribError(ErrorCode.INVALID, f"the persona {path} {problem}", _FORMAT_HINT)

    if not ID_PATTERN.fullmatch(path.stem) or len(path.stem) > _MAX_ID_LENGTH:
        raise build_error(f"needs a name of up to {_MAX_ID_LENGTH} letters, digits, `_` and `-`")
    if space == "project" and not Path(os.path.realpath(path)).is_relative_to(space_directory):
        raise build_error("is a link to a file outside the project")
    for other_path in list_persona_files(space_directory, f"{path.stem}.*"):
        if other_path != path and other_path.stem == path.stem:
            raise build_error(f"has the same name as {other_path.name}")
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise build_error(f"is not a file of up to {_MAX_FILE_BYTES // 1000} kB")
        return _parse_persona(path, space, path.read_bytes())
    except OSError as error:
        raise build_error(f"cannot be read: {error.strerror}") from error


@lru_cache(maxsize=256)
def _parse_persona(path: Path, space: str, content: bytes) -> Persona:
    # The YAML parser is slow to import.
    from toolcrib.items.parsing.yaml_document import read_yaml

    persona_id, file_name = path.stem, str(path)
    source_text = ItemBundle(persona_id, "persona", file_name, {file_name: content}).read_text()
    document = read_yaml(source_text, persona_id, file_name)
    fields = dict(document.data)
    if "tools" in fields:
        fields["tools"] = normalize_list(fields["tools"])
    problems = [
        ValidationProblem(file_name, document.find_line(field_path), message)
        for field_path, message in find_schema_violations(_PERSONA_SCHEMA, fields)
    ]
    if fields.get("name", persona_id) != persona_id:
        message = f"name: it must match the file name, {persona_id}"
        problems.append(ValidationProblem(file_name, document.find_line(["name"]), message))
    if problems:
        raise CribError(ErrorCode.INVALID, build_invalid_item_error(persona_id, problems).message, _FORMAT_HINT)
    return Persona(
        id=persona_id,
        space=space,
        description=fields["description"].strip(),
        instructions=fields["instructions"].strip(),
        tool_patterns=tuple(fields["tools"]),
        examples=tuple(fields.get("examples", ())),
        source_text=source_text,
    )
