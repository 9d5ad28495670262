"""The `function` tool type: a Python function that is registered in the `Toolbox`, and has no files."""

from toolcrib.items.tool_types.spec import ToolTypeSpec

SPEC = ToolTypeSpec(
    config_schema=None,
    allowed_executors=("code",),
    get_default_executor=lambda item: "code",
    runner="toolcrib.runners.function:FunctionRunner",
    applies_schema_defaults=False,
)
