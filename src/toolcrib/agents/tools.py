"""Registers the built-in tools for memory, agents, the policy and the guides.

The docstring of each tool is its description, which clients see and search ranks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from toolcrib.agents.constants import (
    GUIDE_TOOL_BY_PROMPT,
    MEMORY_LAYERS,
    TOOLS_ONLY_SCOPE,
    ItemAction,
    MemoryLayer,
)
from toolcrib.items.json_schema import build_object_schema
from toolcrib.items.manifests.fields import normalize_list
from toolcrib.items.models import SHARED_LAYERS
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import OWNER_SCOPE, CallContext
from toolcrib.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from toolcrib.agents.guides import GuideService
    from toolcrib.agents.memory.ingestion import MarkdownIngester
    from toolcrib.agents.memory.service import MemoryService
    from toolcrib.agents.policy.service import PolicyService
    from toolcrib.agents.service import AgentService
    from toolcrib.agents.store import AgentStore

# The scopes of a tool that `serve --tools-only` also lists.
_LISTED_SCOPES = (OWNER_SCOPE, TOOLS_ONLY_SCOPE)
_GUIDE_SCHEMA = build_object_schema(
    {
        "section": {"type": "string", "description": "One heading. Default: all."},
        "format": {"type": "string", "enum": ["markdown", "text", "json"], "default": "markdown"},
    },
    [],
)


def register_memory_tools(
    toolbox: Toolbox, get_memory: Callable[[], MemoryService], get_ingester: Callable[[], MarkdownIngester]
) -> None:
    @toolbox.tool(_LISTED_SCOPES, takes_context=True)
    async def remember(
        context: CallContext,
        content: str,
        layer: MemoryLayer | None = None,
        tags: list[str] | None = None,
        source: str | None = None,
        date: str | None = None,
        supersedes: str | None = None,
        agent_id: str | None = None,
        all_passages: bool = False,
    ) -> JsonObject:
        """Remember a fact or lesson in the agent's long-term memory, for later sessions.

        Args:
            content: One fact that makes sense alone.
            layer: Reference, a lesson, or private. Default: the one that is suggested.
            source: The file, page or conversation that it comes from.
            date: When it was true, in ISO 8601. Default: now.
            supersedes: The id of a memory that this one replaces.
            agent_id: The agent to act as. Only the private layer needs it.
            all_passages: Required to supersede a memory that has several passages.
        """
        reply = await get_memory().add_memory(
            context.caller,
            content,
            layer,
            tags=tags or (),
            source=source,
            date=date,
            supersedes=supersedes,
            all_passages=all_passages,
            agent_id=agent_id,
        )
        return reply.to_dict()

    @toolbox.tool(_LISTED_SCOPES, read_only=True, takes_context=True)
    async def recall(
        context: CallContext,
        query: str,
        layers: list[MemoryLayer] | None = None,
        limit: int = 5,
        agent_id: str | None = None,
    ) -> JsonObject:
        """Recall facts and lessons from the agent's long-term memory.

        Args:
            layers: Default: all that you may read.
            agent_id: The agent to act as. Only the private layer needs it.
        """
        reply = await get_memory().search_memories(context.caller, query, layers, limit, agent_id=agent_id)
        return reply.to_dict()

    @toolbox.tool(_LISTED_SCOPES, takes_context=True)
    async def forget(
        context: CallContext, id: str, agent_id: str | None = None, all_passages: bool = False
    ) -> JsonObject:
        """Forget one entry of the agent's long-term memory.

        Args:
            id: As `recall` gives it.
            agent_id: The agent to act as. Only the private layer needs it.
            all_passages: Required to forget a memory that has several passages.
        """
        reply = await get_memory().remove_memory(context.caller, id, all_passages=all_passages, agent_id=agent_id)
        return reply.to_dict()

    @toolbox.tool(takes_context=True)
    async def ingest_markdown(
        context: CallContext,
        path: str,
        layer: MemoryLayer | None = None,
        dry_run: bool = False,
        agent_id: str | None = None,
    ) -> JsonObject:
        """Ingest the project's Markdown documentation into the agent's long-term memory.

        Args:
            path: A file or a folder in the project.
            layer: Default: the one that a file is in already, else global.
            dry_run: Report what would change, and change nothing.
            agent_id: The agent to act as. Only the private layer needs it.
        """
        report = await get_ingester().ingest_path(context, path, layer, dry_run=dry_run, agent_id=agent_id)
        return report.to_dict()


def register_agent_tools(
    toolbox: Toolbox, get_store: Callable[[], AgentStore], get_service: Callable[[], AgentService]
) -> None:
    @toolbox.tool(_LISTED_SCOPES, takes_context=True)
    async def initialize_new_agent(
        context: CallContext,
        agent_id: str | None = None,
        agent_role: str | None = None,
        memory_layers: list[MemoryLayer] | str | None = None,
        policy_version: str = "latest",
        policy_hash: str | None = None,
        load_policies: bool = True,
        tools: list[str] | str | None = None,
        read_only_layers: list[MemoryLayer] | str | None = None,
        actions: list[ItemAction] | str | None = None,
    ) -> JsonObject:
        """Register a Toolcrib agent with its role, scope and policy, and give its start-up report.

        Args:
            agent_id: Default: a new id. An existing agent keeps what is left out.
            agent_role: Default: general.
            memory_layers: Among global, learned and agent. Default: the first two.
            policy_hash: Refuse to start unless the policy has this hash.
            tools: Patterns of the tools that it may use. Default: all.
            read_only_layers: Those of its layers that it may not write to.
            actions: Among create, update, delete, publish and load. Default: all.
        """
        report = await get_service().start_agent(
            context.caller,
            agent_id,
            policy_version=policy_version or "latest",
            policy_hash=policy_hash,
            include_policy=load_policies,
            role=agent_role,
            layers=_parse_list_argument(memory_layers),
            tools=_parse_list_argument(tools),
            read_only=_parse_list_argument(read_only_layers),
            actions=_parse_list_argument(actions),
        )
        return report.to_dict()

    @toolbox.tool(read_only=True, takes_context=True)
    async def get_agent(context: CallContext, agent_id: str | None = None) -> JsonObject:
        """Who this Toolcrib agent is: its role, scope, policy rules and newest lessons."""
        return (await get_service().build_report(context.caller, agent_id)).to_dict()

    @toolbox.tool(read_only=True)
    async def list_agents() -> list[JsonObject]:
        """The registered Toolcrib agents and their scopes."""
        return [agent.to_dict() for agent in get_store().list_agents()]

    @toolbox.tool()
    async def remove_agent(agent_id: str, confirm: bool = False) -> JsonObject:
        """Unregister a Toolcrib agent, erasing its private layer."""
        return get_service().remove_agent(agent_id, is_confirmed=confirm).to_dict()

    @toolbox.tool(_LISTED_SCOPES, takes_context=True)
    async def initialize_development_agent(context: CallContext, agent_id: str | None = None) -> JsonObject:
        """Register a Toolcrib agent in the role `developer`, with all three layers."""
        return (await get_service().start_preset_agent(context.caller, agent_id, "developer", MEMORY_LAYERS)).to_dict()

    @toolbox.tool(_LISTED_SCOPES, takes_context=True)
    async def initialize_testing_agent(context: CallContext, agent_id: str | None = None) -> JsonObject:
        """Register a Toolcrib agent in the role `tester`, with the global and learned layers."""
        return (await get_service().start_preset_agent(context.caller, agent_id, "tester", SHARED_LAYERS)).to_dict()


def register_policy_tools(toolbox: Toolbox, get_service: Callable[[], PolicyService]) -> None:
    @toolbox.tool(read_only=True)
    async def get_policy(version: str = "latest") -> JsonObject:
        """The project's policy for agents: its rules, version and hash."""
        return get_service().describe_policy(version or "latest").to_dict()

    @toolbox.tool(takes_context=True)
    async def log_policy_violation(call_context: CallContext, rule_id: str, context: str = "") -> JsonObject:
        """Report that an agent broke a rule of the project's policy.

        Args:
            rule_id: Such as F-101.
            context: What happened, with no secret in it.
        """
        return get_service().log_violation(call_context.caller, rule_id, context).to_dict()


def register_guide_tools(toolbox: Toolbox, get_service: Callable[[], GuideService]) -> None:
    async def read_guide(
        guide_id: str, context: CallContext, /, section: str = "", format: str = "markdown"
    ) -> str | JsonObject:
        return get_service().render_guide(guide_id, context.caller, section, format)

    for guide_id, tool_name in GUIDE_TOOL_BY_PROMPT.items():
        description = f"Toolcrib's guide for agents: {guide_id.replace('_', ' ')}."
        handler = partial(read_guide, guide_id)
        toolbox.register_tool(
            tool_name, description, _GUIDE_SCHEMA, _LISTED_SCOPES, handler, read_only=True, takes_context=True
        )


def _parse_list_argument(value: Sequence[str] | str | None) -> list[str] | None:
    """Parse a list that a prompt or a command line passes as `a, b` or as JSON text. Blank text means the default."""
    if value is None:
        return None
    if not isinstance(value, str):
        return list(value)
    if not value.strip():
        return None
    elements = (part.strip("[]\"' ") for part in normalize_list(value))
    return [element for element in elements if element]
