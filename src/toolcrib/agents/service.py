"""Starts, describes and removes agents."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import msgspec

from toolcrib.agents.constants import POLICY_DIRECTORY
from toolcrib.agents.memory.replies import LayerStatistics, MemoryEntry
from toolcrib.agents.memory.service import MemoryService
from toolcrib.agents.policy.rules import Rulebook, RuleDescription
from toolcrib.agents.policy.service import LATEST_VERSION, PolicyService
from toolcrib.agents.store import AgentRecord, AgentStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.lifecycle.replies import ReplyFields
from toolcrib.search.index import SearchIndex
from toolcrib.toolbox.calls import Caller

_MAX_REPORTED_LESSONS = 5
_MAX_REPORTED_RULES = 100
_RANDOM_ID_BYTES = 4


class AgentChanges(TypedDict, total=False):
    """Arguments for `AgentStore.register_agent`."""

    role: str | None
    layers: Sequence[str] | None
    read_only: Sequence[str] | None
    tools: Sequence[str] | None
    actions: Sequence[str] | None


class StartupStep(ReplyFields):
    """The result of one health check in an `AgentReport`."""

    step: str
    ok: bool
    detail: str


class PolicySummary(ReplyFields):
    version: str
    hash: str
    rules: list[RuleDescription]


class AgentReport(ReplyFields, kw_only=True):
    # `created` or `updated`, after a start.
    status: str | None = None
    agent_id: str
    agent_role: str
    memory_layers: list[str]
    write_layers: list[str]
    tools: list[str]
    actions: list[str]
    policy: PolicySummary | None = None
    memory: dict[str, LayerStatistics]
    # The newest memories in the `learned` layer, if the agent may read it.
    lessons: list[MemoryEntry] | None = None
    steps: list[StartupStep]


class AgentRemovalReply(ReplyFields):
    status: str
    agent_id: str
    # The number of private memories that were erased.
    erased: int


class AgentService:
    def __init__(
        self,
        agents: AgentStore,
        memory: MemoryService,
        policy: PolicyService,
        search_index: SearchIndex,
        revoke_agent_tokens: Callable[[str], object],
    ) -> None:
        self._agents = agents
        self._memory = memory
        self._policy = policy
        self._search_index = search_index
        self._revoke_agent_tokens = revoke_agent_tokens

    async def start_agent(
        self,
        caller: Caller,
        agent_id: str | None,
        *,
        policy_version: str = LATEST_VERSION,
        policy_hash: str | None = None,
        include_policy: bool = True,
        **changes: Unpack[AgentChanges],
    ) -> AgentReport:
        """Register an agent, or apply `changes` to an existing one. If validation fails, nothing is changed."""
        rulebook = self._policy.get_rulebook(policy_version)
        if policy_hash:
            _require_policy_hash(rulebook, policy_hash)
        agent_id = agent_id or f"agent-{os.urandom(_RANDOM_ID_BYTES).hex()}"
        status = "updated" if self._agents.find_agent(agent_id) else "created"
        self._agents.register_agent(agent_id, policy=(rulebook.version, rulebook.hash), **changes)
        report = await self.build_report(caller, agent_id, rulebook.hash if include_policy else None)
        return msgspec.structs.replace(report, status=status)

    async def start_preset_agent(
        self, caller: Caller, agent_id: str | None, role: str, layers: Sequence[str]
    ) -> AgentReport:
        """Start an agent. An existing one keeps its role and layers, which may have been narrowed on purpose."""
        if agent_id and self._agents.find_agent(agent_id):
            return await self.start_agent(caller, agent_id)
        return await self.start_agent(caller, agent_id, role=role, layers=layers)

    async def build_report(
        self, caller: Caller, agent_id: str | None, policy_version: str | None = LATEST_VERSION
    ) -> AgentReport:
        """Describe an agent's scope, memory and health. Omit the policy if `policy_version` is None."""
        caller = self._agents.resolve_acting_caller(caller, agent_id)
        if caller.agent is None:
            raise CribError(ErrorCode.INVALID, "this connection is the owner's, not an agent's", "pass `agent_id`")
        agent = self._agents.get_agent(caller.agent)
        detail = f"{agent.id} is registered; `toolcrib serve --agent {agent.id}` binds a connection to it"
        steps = [StartupStep("agent", True, detail)]

        policy_summary = None
        if policy_version:
            rulebook = self._policy.get_rulebook(policy_version)
            rules = [rule.to_description() for rule in rulebook.rules[:_MAX_REPORTED_RULES]]
            policy_summary = PolicySummary(rulebook.version, rulebook.hash, rules)
            steps.append(self._check_policy(agent, rulebook))

        statistics = await self._memory.get_statistics(caller)
        lessons = None
        if "learned" in agent.layers:
            lessons = (await self._memory.list_memories(caller, ["learned"], limit=_MAX_REPORTED_LESSONS)).items
        steps.append(StartupStep("memory", bool(agent.layers), f"it reads {', '.join(agent.layers) or 'no layer'}"))
        steps.append(await asyncio.to_thread(self._check_search))

        return AgentReport(
            agent_id=agent.id,
            agent_role=agent.role,
            memory_layers=list(agent.layers),
            write_layers=list(agent.write_layers),
            tools=list(agent.tools),
            actions=list(agent.actions),
            policy=policy_summary,
            memory=statistics.layers,
            lessons=lessons,
            steps=steps,
        )

    def remove_agent(self, agent_id: str, *, is_confirmed: bool) -> AgentRemovalReply:
        """Remove an agent with its tokens and its private memory."""
        agent = self._agents.get_agent(agent_id)
        if not is_confirmed:
            message = f"removing {agent.id} permanently erases its private memory, and needs `confirm`"
            raise CribError(ErrorCode.INVALID, message, "repeat the call with `confirm: true`")
        # The record is removed last, so that a later agent with the same id never inherits tokens or memories.
        self._revoke_agent_tokens(agent.id)
        erased_count = self._memory.erase_private_layer(agent.id)
        self._agents.remove_agent(agent.id)
        return AgentRemovalReply("removed", agent.id, erased_count)

    def _check_policy(self, agent: AgentRecord, rulebook: Rulebook) -> StartupStep:
        current = self._policy.get_rulebook()
        if agent.policy_hash not in (None, current.hash):
            detail = (
                f"it was started with version {agent.policy_version}; {current.version} is on disk, and is enforced"
            )
            return StartupStep("policy", False, detail)
        if not rulebook.rules:
            return StartupStep("policy", False, f"there are no rules in {POLICY_DIRECTORY}/")
        detail = f"{len(rulebook.rules)} rules, version {rulebook.version}"
        if len(rulebook.rules) > _MAX_REPORTED_RULES:
            detail += "; `get_policy` returns them all"
        return StartupStep("policy", True, detail)

    def _check_search(self) -> StartupStep:
        if reason := self._search_index.get_keyword_only_reason():
            return StartupStep("search", False, f"by keywords only: {reason}")
        return StartupStep("search", True, "by meaning and keywords")


def _require_policy_hash(rulebook: Rulebook, expected_hash: str) -> None:
    if not rulebook.matches_hash(expected_hash):
        message = (
            f"the policy's version {rulebook.version} has the hash {rulebook.hash}, not {truncate_text(expected_hash)}"
        )
        hint = "read the rules with `get_policy`, and start again with their hash if they are what you expect"
        raise CribError(ErrorCode.MODIFIED, message, hint, policy_hash=rulebook.hash)
