"""Computes what a persona may do for a task: its toolkit, limited by the scope of each caller that it works for.

A toolkit is the set of tools that a persona's file lists. A layer is a part of the agents' memory, which is either
shared or private to one agent.
"""

from collections.abc import Sequence

from toolcrib.agents.constants import MANAGEMENT_TOOLS, MEMORY_LAYERS
from toolcrib.agents.store import AgentStore
from toolcrib.items.models import SHARED_LAYERS
from toolcrib.swarm.constants import COMMON_TOOLS, WORKSPACE_SCOPE
from toolcrib.swarm.persona_files import Persona
from toolcrib.swarm.personas import PersonaCatalog
from toolcrib.swarm.task import CallerScope, Task
from toolcrib.swarm.workspace import PersonaCaller, Workspace, WorkspaceService
from toolcrib.toolbox.calls import OWNER_SCOPE, Caller

# These access only the workspace and the toolkit, so a restricted agent gains nothing through them.
_CONFINED_TOOLS = ("shell", "python", "read_file", "write_file", "list_files", "search_toolkit")


class PersonaAuthorizer:
    def __init__(self, agents: AgentStore, personas: PersonaCatalog, workspaces: WorkspaceService) -> None:
        self._agents = agents
        self._personas = personas
        self._workspaces = workspaces

    def authorize_task(self, persona_id: str, directory: str, agent_ids: Sequence[str]) -> Persona:
        """Return the persona. Raise unless this machine knows it and `agent_ids`, and has granted them `directory`."""
        for agent_id in agent_ids:
            self._agents.get_agent(agent_id)
        persona = self._personas.get_persona(persona_id)
        if directory:
            self._workspaces.open_granted_workspace(directory, agent_ids, is_writable=persona.can_write_files)
        return persona

    def build_task_caller(self, task: Task, claimer: Caller | None) -> PersonaCaller:
        """Return the caller for one tool call. Do not reuse it, so that a revoked approval applies immediately."""
        scopes = list(task.poster_scopes)
        if claimer:
            scopes += list_caller_scopes(claimer)
        persona = self._personas.get_persona(task.persona_id)
        is_writable = persona.can_write_files
        if task.workspace:
            agent_ids = list_scope_agent_ids(scopes)
            workspace = self._workspaces.open_granted_workspace(task.workspace, agent_ids, is_writable=is_writable)
        else:
            workspace = self._workspaces.open_scratch_workspace(task.id, is_writable=is_writable)
        return self.build_persona_caller(persona, task.agent_id, scopes, workspace)

    def build_persona_caller(
        self, persona: Persona, agent_id: str, scopes: Sequence[CallerScope], workspace: Workspace | None = None
    ) -> PersonaCaller:
        """Return `persona` as the agent `agent_id`, limited by each of `scopes`."""
        # The agent is registered on first use, so that its owner can restrict it and read its memory.
        if not self._agents.find_agent(agent_id):
            self._agents.register_agent(agent_id, role=persona.id, layers=MEMORY_LAYERS, actions=())
        other_agent_ids = [other_id for other_id in list_scope_agent_ids(scopes) if other_id != agent_id]
        # An agent may have been restricted since it posted the task. If it has been removed, this raises.
        current_scopes = [_get_own_scope(self._agents.build_caller(name)) for name in (agent_id, *other_agent_ids)]
        # Whoever posts or claims a task reads its results, so a task for another agent gets no private layer.
        layers = SHARED_LAYERS if other_agent_ids else None
        return PersonaCaller(
            agent=agent_id,
            scopes=(WORKSPACE_SCOPE, OWNER_SCOPE),
            tool_patterns=(*persona.tool_patterns, *COMMON_TOOLS),
            denied_tools=MANAGEMENT_TOOLS,
            actions=(),
            read_layers=layers,
            write_layers=layers,
            parent=_build_parent_chain([*scopes, *current_scopes]),
            interface="swarm",
            workspace=workspace,
        )


def list_caller_scopes(caller: Caller) -> list[CallerScope]:
    """Return the scope of `caller` and of each of its parents, in a form that can be stored with a task."""
    parent_scopes = list_caller_scopes(caller.parent) if caller.parent else []
    return [_get_own_scope(caller), *parent_scopes]


def list_scope_agent_ids(scopes: Sequence[CallerScope]) -> list[str]:
    """Return the distinct agent ids in `scopes`. The owner's scope has none."""
    return list(dict.fromkeys(scope.agent for scope in scopes if scope.agent))


def list_caller_agent_ids(caller: Caller) -> list[str]:
    """Return the ids of the agents that `caller` is bound to or acts for."""
    return list_scope_agent_ids(list_caller_scopes(caller))


def _get_own_scope(caller: Caller) -> CallerScope:
    return CallerScope(caller.agent, caller.tool_patterns, caller.denied_tools, caller.read_layers, caller.write_layers)


def _build_parent_chain(scopes: Sequence[CallerScope]) -> Caller | None:
    """Return a caller that permits only what every one of `scopes` permits, and the confined tools."""
    chain = None
    for scope in scopes:
        chain = Caller(
            agent=scope.agent,
            tool_patterns=(*scope.tool_patterns, *_CONFINED_TOOLS),
            denied_tools=scope.denied_tools,
            read_layers=scope.read_layers,
            write_layers=scope.write_layers,
            parent=chain,
        )
    return chain
