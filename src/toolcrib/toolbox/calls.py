"""The types that describe a call: its caller, its context and its reply."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.json_numbers import decode_json, decode_json_literals

# The toolbox scope of the owner: a caller that is not restricted to an agent's scope.
OWNER_SCOPE = "owner"
_FRACTION_OR_EXPONENT = re.compile(r"[0-9][.eE]")
# Group 1 is an escaped backslash or a complete surrogate pair. Any other match is a lone surrogate.
_SURROGATE_ESCAPE = rb"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w"


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Caller:
    """The scope of a caller. The default is the owner, who may use everything but the swarm's workspace tools."""

    # The agent that the caller is bound to.
    agent: str | None = None
    # The toolbox scopes that contain its registered tools. Where a name is in several, the first wins.
    scopes: tuple[str, ...] = (OWNER_SCOPE,)
    # Patterns that a tool's id must match, whether it is registered or an item.
    tool_patterns: tuple[str, ...] = ("*",)
    # Ids that it may not use, whatever `tool_patterns` allows.
    denied_tools: tuple[str, ...] = ()
    # The lifecycle actions that it may take. `load` stands for copying an item into a space.
    actions: tuple[str, ...] = ("create", "update", "delete", "publish", "load")
    # The memory layers that it may read and write. None means all.
    read_layers: tuple[str, ...] | None = None
    write_layers: tuple[str, ...] | None = None
    # The caller on whose behalf this one acts, and whose scope it never exceeds.
    parent: Caller | None = None
    # True for the user at the command line or the library, whose call needs no further confirmation.
    is_user: bool = False
    # How the call arrived, for the run log.
    interface: str = "library"
    # The workflow (a script with the executor `code`) that makes the call, if any.
    workflow_id: str | None = None
    # The MCP connection that the call arrived on, if it has one. It is not part of the scope, so equality ignores it.
    connection_id: str | None = field(default=None, compare=False)

    def can_use_tool(self, tool_id: str) -> bool:
        is_allowed = matches_any_pattern(tool_id, self.tool_patterns) and tool_id not in self.denied_tools
        return is_allowed and (self.parent is None or self.parent.can_use_tool(tool_id))

    def can_write_layer(self, layer: str | None) -> bool:
        is_writable = layer is None or self.write_layers is None or layer in self.write_layers
        return is_writable and (self.parent is None or self.parent.can_write_layer(layer))

    def can_see_item(self, item_type: str, item_id: str, layer: str | None = None) -> bool:
        """Return False for an item outside the scope. Every interface treats such an item as absent."""
        if item_type == "tool":
            return self.can_use_tool(item_id)
        is_readable = item_type != "knowledge" or layer is None or self.read_layers is None or layer in self.read_layers
        return is_readable and (self.parent is None or self.parent.can_see_item(item_type, item_id, layer))

    def check_action(self, action: str, item_type: str, item_id: str, layer: str | None = None) -> None:
        """Raise `denied` if `action` on the item is outside the caller's scope."""
        if (
            action not in self.actions
            or not self.can_write_layer(layer)
            or not self.can_see_item(item_type, item_id, layer)
        ):
            raise self.build_denied_error(f"{action} {item_id}")
        if self.parent:
            self.parent.check_action(action, item_type, item_id, layer)

    def build_denied_error(self, action_description: str) -> CribError:
        if self.agent:
            subject = f"the agent {self.agent}"
            scope_hint = "`search` shows its tools, and `get_agent` its actions and layers"
        else:
            subject = "this caller"
            scope_hint = "`search` shows its tools"
        hint = f"{scope_hint}; only its owner can widen its scope"
        return CribError(ErrorCode.DENIED, f"{subject} may not {action_description}", hint)


ProgressCallback = Callable[[float, float | None, str | None], Awaitable[None]]
InputRequestCallback = Callable[[JsonObject], Awaitable[JsonObject]]
LogCallback = Callable[[JsonObject], Awaitable[None]]


@dataclass
class ClientCallbacks:
    """What a running call can send to its client. A callback is None if the interface does not support it."""

    # Takes the completed amount, the total and a message.
    report_progress: ProgressCallback | None = None
    # Takes MCP requests to the client as `{key: {"method", "params"}}`, and returns `{key: result}`.
    request_input: InputRequestCallback | None = None
    # The client's `elicitation`, `sampling` and `roots` capabilities, in wire form.
    capabilities: JsonObject = field(default_factory=dict)
    # Takes the parameters of an MCP log message. It is set only if the client accepts log messages.
    send_log: LogCallback | None = None
    # Set if a code mode run is the client. It repeats a call that lacked an approval once the user has given it.
    code_run_id: str | None = None


@dataclass
class CallContext:
    """The state of one tool call in the pipeline."""

    tool_id: str
    arguments: JsonObject
    caller: Caller
    callbacks: ClientCallbacks = field(default_factory=ClientCallbacks)
    # How many calls enclose this one.
    depth: int = 0
    # The values, by name, that are masked in this call's reply and log. A runner may add to them.
    secrets: dict[str, str] = field(default_factory=dict)
    # The values that the tool uses for omitted arguments. Policy applies to these too.
    defaults: JsonObject = field(default_factory=dict)
    # The names and values of secret arguments, which the run log masks. Nested calls share their parent's set,
    # because they can pass a value on under another name.
    secret_arguments: set[tuple[str, str]] = field(default_factory=set)
    # Counts the tool calls of code mode (the executor `code`). Nested workflows share the outermost call's counter.
    code_call_counter: Iterator[int] | None = None

    async def report_progress(self, completed: float, total: float | None = None, message: str | None = None) -> None:
        if self.callbacks.report_progress:
            await self.callbacks.report_progress(completed, total, message)


# Set while a registered tool's handler runs. If a library user's handler calls a tool through `crib.aio`, `AsyncCrib`
# reads this to nest that call in the handler's call. All other code passes the `CallContext` explicitly.
current_call: ContextVar[CallContext] = ContextVar("current_call")


class Reply(dict[str, Any]):
    """An operation's structured result, `{"result": ...}` for a run, and the content that only MCP can carry."""

    # MCP content blocks, in wire form, that follow the text: images and resource links.
    blocks: Sequence[JsonObject] = ()
    # An upstream server's whole result, in wire form, which an MCP client receives unchanged.
    upstream: JsonObject | None = None
    # The compact form for a model or a terminal. Without it, the JSON is used.
    text: str | None = None
    # The JSON text that `result` was decoded from, so that text output keeps number literals such as `1.10`.
    source_json: str | None = None

    def set_json_result(self, text: str) -> None:
        """Set `result` to the decoded `text`. May raise `msgspec.DecodeError` or `RecursionError`."""
        self["result"] = decode_json(text)
        self.source_json = text if _FRACTION_OR_EXPONENT.search(text) else None

    def restore_number_literals(self) -> JsonObject:
        """Return the fields for JSON encoding, with numbers as in `source_json` unless `result` has since changed."""
        with suppress(msgspec.DecodeError, RecursionError):
            if self.source_json is not None and decode_json(self.source_json) == self.get("result"):
                return self | {"result": decode_json_literals(self.source_json)}
        return dict(self)

    @property
    def is_upstream_error(self) -> bool:
        """True if an upstream tool reported a failure as its result."""
        return bool(self.upstream and self.upstream.get("isError"))

    def with_text(self, text: str) -> Reply:
        self.text = text
        return self

    def to_text(self) -> str:
        if self.text is not None:
            return self.text
        fields = self.restore_number_literals()
        value = fields["result"] if fields.keys() == {"result"} else fields
        return stringify_value(value)


def to_json(value: Any) -> str:
    return msgspec.json.encode(value.restore_number_literals() if isinstance(value, Reply) else value).decode()


def stringify_value(value: Any) -> str:
    """Return a string unchanged, and any other `value` as JSON."""
    return value if isinstance(value, str) else to_json(value)


def replace_lone_surrogates(data: bytes) -> bytes:
    """Replace each escaped lone surrogate in JSON `data` with `?`.

    JavaScript writes one when it truncates a string inside an emoji, and strict parsers reject it.
    """
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    return re.sub(_SURROGATE_ESCAPE, lambda match: match[1] or b"?", data)
