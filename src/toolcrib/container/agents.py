"""Wires agents, memory and the policy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolcrib.agents import tools
from toolcrib.agents.constants import GUIDE_TOOL_BY_PROMPT
from toolcrib.agents.policy.enforcer import PolicyEnforcer
from toolcrib.container.base import singleton
from toolcrib.container.serving import ServingContainer
from toolcrib.json_types import JsonObject
from toolcrib.operations.directives import render_directive
from toolcrib.toolbox.calls import CallContext
from toolcrib.toolbox.providers import PromptResourceProvider

if TYPE_CHECKING:
    from toolcrib.agents.guides import GuideService
    from toolcrib.agents.memory.ingestion import MarkdownIngester
    from toolcrib.agents.memory.layers import MemoryLayers
    from toolcrib.agents.memory.service import MemoryService
    from toolcrib.agents.memory.similarity import SimilarityChecker
    from toolcrib.agents.memory.stores import PrivateStorePool
    from toolcrib.agents.policy.service import PolicyService
    from toolcrib.agents.prompts import PromptService
    from toolcrib.agents.resources import ResourceService
    from toolcrib.agents.service import AgentService
    from toolcrib.agents.store import AgentStore


class AgentContainer(ServingContainer):
    @singleton
    def agents(self) -> AgentStore:
        from toolcrib.agents.store import AgentStore

        return AgentStore(self.settings, self.project_key)

    @singleton
    def agent_service(self) -> AgentService:
        from toolcrib.agents.service import AgentService

        return AgentService(
            self.agents,
            self.memory,
            self.policy,
            self.search_service.index,
            revoke_agent_tokens=lambda agent_id: self.tokens.revoke_agent_tokens(agent_id),
        )

    @singleton
    def private_note_stores(self) -> PrivateStorePool:
        from toolcrib.agents.memory.stores import PrivateStorePool

        return PrivateStorePool(self.settings, self.project_key)

    @singleton
    def memory_layers(self) -> MemoryLayers:
        from toolcrib.agents.memory.layers import MemoryLayers
        from toolcrib.agents.memory.stores import SharedNoteStore

        shared_store = SharedNoteStore(
            self.catalog,
            self.search_service,
            get_item_store=lambda: self.item_store,
            get_lifecycle=lambda: self.lifecycle,
            get_secret_checker=lambda: self.memory_secret_checker,
        )
        return MemoryLayers(shared_store, self.private_note_stores)

    @singleton
    def similarity_checker(self) -> SimilarityChecker:
        from toolcrib.agents.memory.similarity import SimilarityChecker

        return SimilarityChecker(self.settings)

    @singleton
    def memory(self) -> MemoryService:
        from toolcrib.agents.memory.service import MemoryService
        from toolcrib.agents.memory.writer import MemoryWriter

        writer = MemoryWriter(self.settings, self.catalog, self.memory_layers)
        return MemoryService(self.agents, self.memory_layers, writer, self.signers, lambda: self.similarity_checker)

    @singleton
    def markdown_ingester(self) -> MarkdownIngester:
        from toolcrib.agents.memory.ingestion import MarkdownIngester

        return MarkdownIngester(self.settings, self.project, self.agents, self.memory_layers)

    @singleton
    def policy(self) -> PolicyService:
        from toolcrib.agents.policy.service import PolicyService

        return PolicyService(self.settings, self.project, self.project_key)

    @singleton
    def policy_enforcer(self) -> PolicyEnforcer:
        return PolicyEnforcer(self.project, lambda: self.policy)

    @singleton
    def guides(self) -> GuideService:
        from toolcrib.agents.guides import GuideService

        return GuideService(self.catalog, self.resolver, self.signers)

    @singleton
    def agent_prompts(self) -> PromptService:
        from toolcrib.agents.prompts import PromptService

        return PromptService(self.catalog, self.resolver, self.toolbox, self.signers, self.pipeline, render_directive)

    @singleton
    def agent_resources(self) -> ResourceService:
        from toolcrib.agents.resources import ResourceService

        return ResourceService(self.agents, lambda: self.memory, self.policy)

    @singleton
    def agent_provider(self) -> PromptResourceProvider:
        from toolcrib.agents.provider import AgentProvider

        return AgentProvider(lambda: self.agent_prompts, lambda: self.agent_resources)

    @property
    def guide_tool_names(self) -> frozenset[str]:
        return frozenset(GUIDE_TOOL_BY_PROMPT.values())

    def register_agent_tools(self) -> None:
        tools.register_memory_tools(self.toolbox, lambda: self.memory, lambda: self.markdown_ingester)
        tools.register_agent_tools(self.toolbox, lambda: self.agents, lambda: self.agent_service)
        tools.register_policy_tools(self.toolbox, lambda: self.policy)
        tools.register_guide_tools(self.toolbox, lambda: self.guides)

    def check_project_policy(self, context: CallContext, tool_ids: Sequence[str]) -> None:
        self.policy_enforcer.check_call(context, tool_ids)

    def check_policy_health(self) -> JsonObject:
        return self.policy.check_health()
