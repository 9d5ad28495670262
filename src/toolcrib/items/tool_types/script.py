"""The `script` tool type: a program in the sandbox, or a workflow, which calls tools and has the executor `code`."""

from toolcrib.items.languages import get_script_language
from toolcrib.items.tool_manifest import ToolType
from toolcrib.items.tool_types.spec import ToolTypeSpec

SPEC = ToolTypeSpec(
    config_schema={
        "properties": {"entrypoint": {"type": "string"}, "timeout": {"type": "number", "exclusiveMinimum": 0}}
    },
    requires_description=True,
    allowed_executors=(ToolType.RUNTIME, "subprocess", "code"),
    get_default_executor=get_script_language,
    runner="toolcrib.runners.script.runner:ScriptRunner",
    runner_by_executor={"code": "toolcrib.runners.code.runner:CodeRunner"},
)
