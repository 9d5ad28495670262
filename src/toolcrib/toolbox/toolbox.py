"""Registers each tool once. Listings, dispatch and toolkits all derive from that registration."""

import asyncio
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item, ItemBundle, ItemLocation
from toolcrib.items.tool_manifest import ToolType
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.arguments import validate_arguments
from toolcrib.toolbox.calls import OWNER_SCOPE, CallContext, Reply
from toolcrib.toolbox.typed_function import TypedFunction

ToolHandler = Callable[..., Any]
DefinitionFormat = Literal["mcp", "anthropic", "openai"]

_TOOL_NAME_PATTERN = r"\S{1,300}"
_MAX_LISTED_NAME_LENGTH = 64
_NAME_HASH_LENGTH = 8
_MAX_SUGGESTED_TOOLS = 50


@lru_cache(maxsize=4096)
def get_listed_name(name: str) -> str:
    """Return a stable form of `name` that every client accepts: up to 64 letters, digits, `_` and `-`."""
    undotted_name = name.replace(".", "__")
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]", "_", undotted_name)
    if sanitized_name == undotted_name and 0 < len(sanitized_name) <= _MAX_LISTED_NAME_LENGTH:
        return sanitized_name
    suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:_NAME_HASH_LENGTH]
    return truncate_text(sanitized_name, _MAX_LISTED_NAME_LENGTH - len(suffix)) + suffix


@dataclass(frozen=True, eq=False)
class RegisteredTool:
    name: str
    description: str
    schema_source: JsonObject | Callable[[], JsonObject]
    # Takes the arguments by keyword. None means that the code that lists the tool also handles its calls.
    handler: ToolHandler | None
    # The file and line of its registration, for the error about a name conflict.
    origin: str = ""
    read_only: bool = False
    destructive: bool = False
    # True if the handler takes the `CallContext` as its first, positional argument.
    takes_context: bool = False

    @cached_property
    def item(self) -> Item:
        """This tool as an item with no files, so that the pipeline treats it like any other tool."""
        metadata = {"tool_type": ToolType.FUNCTION, "destructive": self.destructive}
        bundle = ItemBundle(self.name, "tool", main_file="", files={})
        location = ItemLocation(self.name, "tool", "builtin", category="", path="")
        return Item(self.name, "tool", bundle, metadata, self.description, self.schema, location=location)

    @cached_property
    def schema(self) -> JsonObject:
        schema = self.schema_source() if callable(self.schema_source) else self.schema_source
        return {"type": "object", **schema}

    def get_definition(self, form: DefinitionFormat = "mcp") -> JsonObject:
        definition: JsonObject = {"name": get_listed_name(self.name), "description": self.description}
        if form == "openai":
            return {"type": "function", "function": definition | {"parameters": self.schema}}
        if form == "anthropic":
            return definition | {"input_schema": self.schema}
        if form != "mcp":
            raise CribError(ErrorCode.INVALID, f"{form!r} is not a format", "use mcp, anthropic or openai")
        definition["inputSchema"] = self.schema
        hints = {"readOnlyHint": self.read_only, "destructiveHint": self.destructive}
        if annotations := {hint: True for hint, is_set in hints.items() if is_set}:
            definition["annotations"] = annotations
        return definition

    async def invoke(self, arguments: JsonObject, context: CallContext | None = None) -> Any:
        """Run the handler with validated `arguments`, in a thread unless it is async."""
        if self.handler is None:
            raise CribError(ErrorCode.INTERCEPTED, f"{self.name} has no handler", "handle this call in your own loop")
        if self.takes_context and context is None:
            raise CribError(ErrorCode.INVALID, f"{self.name} needs to know its caller", "run it with `crib.execute`")
        positional_arguments = [context] if self.takes_context else []
        is_async_typed_function = isinstance(self.handler, TypedFunction) and self.handler.is_async
        if is_async_typed_function or inspect.iscoroutinefunction(self.handler):
            result = self.handler(*positional_arguments, **arguments)
        else:
            result = await asyncio.to_thread(self.handler, *positional_arguments, **arguments)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, Reply):
            return result
        return msgspec.to_builtins(result, str_keys=True, enc_hook=_convert_with_pydantic)


class Toolbox:
    """Named scopes, each a list of tools in the order of their registration."""

    def __init__(self) -> None:
        self._scopes: dict[str, dict[str, RegisteredTool]] = {}
        # Increases with each registration, so that a cached listing can be invalidated.
        self.generation = 0

    def register_tool(
        self,
        name: str,
        description: str,
        schema: JsonObject | Callable[[], JsonObject],
        scopes: str | Iterable[str],
        handler: ToolHandler | None,
        *,
        read_only: bool = False,
        destructive: bool = False,
        takes_context: bool = False,
    ) -> RegisteredTool:
        """Add a tool to all of `scopes` or, on a name conflict, to none. `schema` may be a function."""
        scopes = [scopes] if isinstance(scopes, str) else list(scopes)
        if not re.fullmatch(_TOOL_NAME_PATTERN, name) or not scopes:
            hint = "pass a name without spaces, and at least one scope"
            raise CribError(ErrorCode.INVALID, f"cannot register {name!r}", hint)
        origin = _find_registration_origin()
        tool = RegisteredTool(name, description, schema, handler, origin, read_only, destructive, takes_context)
        for scope in scopes:
            if existing_tool := self._scopes.get(scope, {}).get(get_listed_name(name)):
                message = (
                    f"in the scope {scope}, {name} ({origin}) "
                    f"clashes with {existing_tool.name} ({existing_tool.origin})"
                )
                raise CribError(ErrorCode.EXISTS, message, "rename one of them, or give them different scopes")
        for scope in scopes:
            self._scopes.setdefault(scope, {})[get_listed_name(name)] = tool
        self.generation += 1
        return tool

    def tool[F: ToolHandler](
        self,
        scopes: str | Iterable[str] | ToolHandler = OWNER_SCOPE,
        *,
        name: str | None = None,
        read_only: bool = False,
        destructive: bool = False,
        takes_context: bool = False,
    ) -> Callable[[F], F]:
        """Return a decorator that registers a function by its name, docstring and annotations.

        It also works without parentheses, in which case `scopes` is the function.
        """

        def register_function(function: F) -> F:
            handler = TypedFunction(function, takes_context=takes_context)
            self.register_tool(
                name or function.__name__,
                handler.description,
                handler.build_schema,
                OWNER_SCOPE if callable(scopes) else scopes,
                handler,
                read_only=read_only,
                destructive=destructive,
                takes_context=takes_context,
            )
            return function

        return register_function(scopes) if callable(scopes) else register_function

    def list_scopes(self) -> list[str]:
        return list(self._scopes)

    def list_tools(self, scope: str) -> list[RegisteredTool]:
        return list(self._scopes.get(scope, {}).values())

    def definitions(self, scope: str, form: DefinitionFormat = "mcp") -> list[JsonObject]:
        """Return the tools of `scope` in the `form` that MCP, Anthropic or OpenAI expects."""
        return [tool.get_definition(form) for tool in self.list_tools(scope)]

    def find_tool(self, scopes: Iterable[str], name: str) -> RegisteredTool | None:
        """Return the tool with the registered or listed `name`, from the first of `scopes` that has it."""
        listed_name = get_listed_name(name)
        for scope in scopes:
            if listed_name in self._scopes.get(scope, ()):
                return self._scopes[scope][listed_name]
        return None

    def get(self, scope: str, name: str) -> RegisteredTool:
        """Return a tool of `scope`. Raise `denied` if only another scope has it, and otherwise `not_found`."""
        if tool := self.find_tool([scope], name):
            return tool
        hint = f"call one of: {', '.join(tool.name for tool in self.list_tools(scope)[:_MAX_SUGGESTED_TOOLS])}"
        if self.find_tool(self._scopes, name):
            raise CribError(ErrorCode.DENIED, f"{name} is outside the scope {scope}", hint)
        raise CribError(ErrorCode.NOT_FOUND, f"there is no tool named {truncate_text(name)}", hint)

    async def acall(self, scope: str, name: str, arguments: JsonObject | str | None = None) -> Any:
        """Check the scope, validate the arguments, and return the handler's result."""
        tool = self.get(scope, name)
        return await tool.invoke(validate_arguments(tool.name, tool.schema, arguments or {}))

    def call(self, scope: str, name: str, arguments: JsonObject | str | None = None) -> Any:
        """Run `acall` from code that has no event loop."""
        return asyncio.run(self.acall(scope, name, arguments))


def _find_registration_origin() -> str:
    """Return the file and line of the nearest caller outside this module."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _convert_with_pydantic(value: Any) -> Any:
    """Convert a value that msgspec does not support, such as a model or a path. Pydantic is slow to import."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
