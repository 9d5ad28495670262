"""The definitions of the four operations. They are in every model's context, so keep them short."""

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.toolbox import RegisteredTool

_STRING: JsonObject = {"type": "string"}
_ITEM_TYPE: JsonObject = {"type": "string", "enum": ["tool", "directive", "knowledge"]}
_PROJECT_PATH: JsonObject = {"type": "string", "description": "Default: the server's project"}


def _build_schema(required: list[str], **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _build_enum(*values: str) -> JsonObject:
    return {"type": "string", "enum": list(values)}


_SEARCH = RegisteredTool(
    "search",
    "Find tools, directives (skills) and knowledge by meaning or keyword. A tool's hit shows its parameters: "
    "call it with execute. Search before you write a script.",
    _build_schema(
        ["query"],
        query={"type": "string", "description": "What you need, in plain words"},
        item_type=_ITEM_TYPE,
        source=_build_enum("local", "registry", "all") | {"default": "local"},
        limit={"type": "integer", "minimum": 1, "maximum": 100, "default": 5},
        project_path=_PROJECT_PATH,
    ),
    handler=None,
    read_only=True,
)
_LOAD = RegisteredTool(
    "load",
    "Read an item, or one of its files. With destination, copy it into that space.",
    _build_schema(
        ["item_id"],
        item_id=_STRING,
        item_type=_ITEM_TYPE,
        source=_build_enum("project", "user", "registry"),
        destination=_build_enum("project", "user"),
        version=_STRING,
        file=_STRING,
        project_path=_PROJECT_PATH,
    ),
    handler=None,
)
_EXECUTE = RegisteredTool(
    "execute",
    "Run a tool in a sandbox, or create, update, delete or publish an item. To create a tool, pass content: "
    "Python with a docstring and a typed main(); help has more.",
    _build_schema(
        ["item_id"],
        item_id=_STRING,
        item_type=_ITEM_TYPE | {"default": "tool"},
        action=_build_enum("run", "create", "update", "delete", "publish") | {"default": "run"},
        parameters={
            "type": "object",
            "additionalProperties": True,
            "description": "run: the tool's arguments. Others: content, edits [{old,new}], files, manifest, "
            "description, permissions, executor, tags, category, location, version, source, confirm",
        },
        project_path=_PROJECT_PATH,
    ),
    handler=None,
)
_HELP = RegisteredTool(
    "help",
    "How to use Toolcrib and write a good tool. No topic lists the topics; a tool's id shows its use.",
    _build_schema([], topic=_STRING),
    handler=None,
    read_only=True,
)

# They are not in the project's toolbox, so an item may be named `search`. `Operations` has a method for each.
OPERATIONS = {operation.name: operation for operation in (_SEARCH, _LOAD, _EXECUTE, _HELP)}
