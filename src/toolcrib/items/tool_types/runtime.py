"""The `runtime` tool type: an interpreter that scripts name as their executor."""

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import ToolTypeSpec

SPEC = ToolTypeSpec(
    config_schema={
        "required": ["command"],
        "properties": {
            "command": {"type": "string", "minLength": 1},
            "args": STRING_LIST_SCHEMA,
            "extensions": STRING_LIST_SCHEMA,
        },
    },
    allowed_executors=("subprocess", ToolType.RUNTIME),
    get_default_executor=lambda item: "subprocess",
    runner="toolcrib.runners.script.runner:ScriptRunner",
    is_runnable=False,
    is_listable=False,
)
