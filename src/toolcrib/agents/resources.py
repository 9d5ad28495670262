"""MCP resources for agents, memory and the policy, as JSON. Each page of a listing has the URI of the next."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import parse_qsl, urlencode

from toolcrib.agents.policy.service import LATEST_VERSION, PolicyService
from toolcrib.agents.store import AgentStore, get_bound_agent_id
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.storage.pagination import DEFAULT_PAGE_SIZE, paginate_sequence, validate_page_request
from toolcrib.toolbox.calls import Caller, to_json

if TYPE_CHECKING:
    from toolcrib.agents.memory.service import MemoryService

_MIME_TYPE = "application/json"
_PAGE_PARAMETERS = ("offset", "limit")
_MAX_INTEGER_DIGITS = 11


class _ResourceSpec(NamedTuple):
    name: str
    description: str
    parameters: tuple[str, ...]
    # The tool that shows the same data. The resource is hidden from a caller that may not use it.
    required_tool: str
    # Takes the caller, and `parameters` by keyword.
    read_content: Callable[..., Awaitable[JsonObject]]

    def to_listing_fields(self) -> JsonObject:
        return {"name": self.name, "description": self.description, "mimeType": _MIME_TYPE}


class ResourceService:
    """Lists and reads the `toolcrib://` resources, in MCP's wire format.

    `get_memory` is lazy because `MemoryService` is slow to import, and listing the resources does not need it.
    """

    def __init__(self, agents: AgentStore, get_memory: Callable[[], MemoryService], policy: PolicyService) -> None:
        self._agents = agents
        self._get_memory = get_memory
        self._policy = policy
        self._spec_by_uri = {
            "toolcrib://agents": _ResourceSpec(
                name="agents",
                description="The agents and their scopes.",
                parameters=_PAGE_PARAMETERS,
                required_tool="get_agent",
                read_content=self._read_agents,
            ),
            "toolcrib://memory": _ResourceSpec(
                name="memory",
                description="The catalog of memories, newest first.",
                parameters=(*_PAGE_PARAMETERS, "layer", "agent_id"),
                required_tool="recall",
                read_content=self._read_memories,
            ),
            "toolcrib://memory/statistics": _ResourceSpec(
                name="memory_statistics",
                description="How many memories each layer holds.",
                parameters=("agent_id",),
                required_tool="recall",
                read_content=self._read_statistics,
            ),
            "toolcrib://policy": _ResourceSpec(
                name="policy",
                description="The rulebook, with its version and hash.",
                parameters=(*_PAGE_PARAMETERS, "version"),
                required_tool="get_policy",
                read_content=self._read_policy,
            ),
            "toolcrib://policy/violations": _ResourceSpec(
                name="policy_violations",
                description="Violations of the policy, newest first.",
                parameters=_PAGE_PARAMETERS,
                required_tool="get_policy",
                read_content=self._read_violations,
            ),
        }

    def list_resources(self, caller: Caller) -> list[JsonObject]:
        return [{"uri": uri} | spec.to_listing_fields() for uri, spec in self._get_visible_specs(caller).items()]

    def list_templates(self, caller: Caller) -> list[JsonObject]:
        return [
            {"uriTemplate": uri + "{?" + ",".join(spec.parameters) + "}"} | spec.to_listing_fields()
            for uri, spec in self._get_visible_specs(caller).items()
        ]

    async def read_resource(self, uri: str, caller: Caller) -> JsonObject | None:
        """Return the resource's contents, or None if `caller` has no resource at `uri` here."""
        base_uri, _, query_string = uri.partition("?")
        spec = self._get_visible_specs(caller).get(base_uri)
        if spec is None:
            return None
        arguments = _parse_query_string(spec, query_string)
        content = await spec.read_content(caller, **arguments)
        if "next_offset" in content:
            content["next"] = None
            if content["next_offset"] is not None:
                content["next"] = f"{base_uri}?{urlencode(arguments | {'offset': content['next_offset']})}"
        return {"contents": [{"uri": uri, "mimeType": _MIME_TYPE, "text": to_json(content)}]}

    def _get_visible_specs(self, caller: Caller) -> dict[str, _ResourceSpec]:
        return {uri: spec for uri, spec in self._spec_by_uri.items() if caller.can_use_tool(spec.required_tool)}

    async def _read_agents(self, caller: Caller, offset: int = 0, limit: int = DEFAULT_PAGE_SIZE) -> JsonObject:
        validate_page_request(offset, limit)
        agents = [agent for agent in self._agents.list_agents() if get_bound_agent_id(caller) in (None, agent.id)]
        return paginate_sequence(agents, offset, limit).to_dict()

    async def _read_memories(
        self,
        caller: Caller,
        offset: int = 0,
        limit: int = DEFAULT_PAGE_SIZE,
        layer: str = "",
        agent_id: str | None = None,
    ) -> JsonObject:
        page = await self._get_memory().list_memories(
            caller, [layer] if layer else None, offset, limit, agent_id=agent_id
        )
        return page.to_dict()

    async def _read_statistics(self, caller: Caller, agent_id: str | None = None) -> JsonObject:
        return (await self._get_memory().get_statistics(caller, agent_id=agent_id)).to_dict()

    async def _read_policy(
        self, caller: Caller, offset: int = 0, limit: int = DEFAULT_PAGE_SIZE, version: str = LATEST_VERSION
    ) -> JsonObject:
        validate_page_request(offset, limit)
        fields = self._policy.describe_policy(version).to_dict()
        rules = fields.pop("rules")
        return fields | paginate_sequence(rules, offset, limit).to_dict()

    async def _read_violations(self, caller: Caller, offset: int = 0, limit: int = DEFAULT_PAGE_SIZE) -> JsonObject:
        return self._policy.list_violations(caller, offset, limit).to_dict()


def _parse_query_string(spec: _ResourceSpec, query_string: str) -> dict[str, str | int]:
    arguments: dict[str, str | int] = {}
    for name, value in dict(parse_qsl(query_string)).items():
        is_integer = value.isdecimal() and len(value) <= _MAX_INTEGER_DIGITS
        if name not in spec.parameters or (name in _PAGE_PARAMETERS and not is_integer):
            message = f"the resource {spec.name} cannot take {truncate_text(f'{name}={value}')}"
            hint = f"it takes {', '.join(spec.parameters)}; `offset` and `limit` are non-negative integers"
            raise CribError(ErrorCode.INVALID, message, hint)
        arguments[name] = int(value) if name in _PAGE_PARAMETERS else value
    return arguments
