"""The definition of a tool type: its manifest rules, executors and runner."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module

from toolcrib.items.json_schema import FieldProblem
from toolcrib.items.models import Item
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject


@dataclass(frozen=True, kw_only=True)
class ToolTypeSpec:
    # The JSON Schema of the manifest's `config`. None means that no manifest may declare this type.
    config_schema: JsonObject | None
    # Takes the manifest and the argument schema, and yields the problems that `config_schema` cannot express.
    validate_manifest: Callable[[JsonObject, JsonObject], Iterable[FieldProblem]] = lambda manifest, schema: ()
    requires_description: bool = False

    # The members of `PRIMITIVES` and the tool types that may be the executor of such a tool.
    allowed_executors: tuple[str, ...]
    # Used if the manifest has no `executor`. None selects the runtime that declares the entry point's extension.
    get_default_executor: Callable[[Item], str | None]
    # The `ToolRunner` subclass, as `module:Class`. It is imported on first use.
    runner: str
    # Overrides `runner` for a tool that names one of these executors.
    runner_by_executor: Mapping[str, str] = field(default_factory=dict)

    # False if `execute` rejects a tool of this type.
    is_runnable: bool = True
    # False if it is not listed to MCP clients as a tool of its own.
    is_listable: bool = True
    # True if its runner provides tools with the id `<item>.<tool>`.
    has_child_tools: bool = False
    # True if its definition changes with an upstream server's tool list, while its files do not.
    depends_on_listing: bool = False
    # True if it stands for a tool of its executor, and so uses that executor's grant and schema.
    is_executor_proxy: bool = False
    # True if the pipeline fills in the schema's defaults for omitted arguments.
    applies_schema_defaults: bool = True
    # Returns the other tool ids under which scopes and rules apply to it, so that a rename cannot bypass them.
    list_aliases: Callable[[Item], list[str]] = lambda item: []


@cache
def get_tool_type_spec(tool_type: ToolType) -> ToolTypeSpec:
    spec: ToolTypeSpec = import_module(f"toolcrib.items.tool_types.{tool_type}").SPEC
    return spec


def get_tool_spec(tool: Item) -> ToolTypeSpec:
    """Return the spec of `tool`, which must not be a directive or a note."""
    assert tool.tool_type is not None
    return get_tool_type_spec(tool.tool_type)


def list_tool_aliases(item: Item) -> list[str]:
    """Return the other ids under which scopes and rules apply to `item`. A directive or a note has none."""
    return get_tool_spec(item).list_aliases(item) if item.tool_type else []


def is_runnable_tool(item: Item) -> bool:
    return item.tool_type is not None and get_tool_spec(item).is_runnable
