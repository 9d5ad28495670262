"""The project's agents and their scopes. They are in the user's state directory, so a clone cannot bring its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec

from toolcrib.agents.constants import ITEM_ACTIONS, MANAGEMENT_TOOLS, MEMORY_LAYERS
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import format_timestamp, truncate_text
from toolcrib.items.models import ID_PATTERN, SHARED_LAYERS, validate_id
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.storage.sqlite import SqliteDatabase
from toolcrib.toolbox.calls import Caller

_MIGRATIONS = [
    """CREATE TABLE agents (
        project TEXT NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (project, id)) WITHOUT ROWID"""
]


class AgentRecord(msgspec.Struct, frozen=True):
    """The field names are stored, and appear in replies."""

    id: str
    created: str
    role: str = "general"
    # Patterns of the tool ids that it may use.
    tools: tuple[str, ...] = ("*",)
    # The lifecycle actions that it may apply to items.
    actions: tuple[str, ...] = ITEM_ACTIONS
    # It reads all of `layers`, and writes those that are not in `read_only`.
    layers: tuple[str, ...] = SHARED_LAYERS
    read_only: tuple[str, ...] = ()
    # The rulebook that it was last started with.
    policy_version: str | None = None
    policy_hash: str | None = None

    @property
    def write_layers(self) -> tuple[str, ...]:
        return tuple(layer for layer in self.layers if layer not in self.read_only)

    def to_dict(self) -> JsonObject:
        fields = msgspec.structs.asdict(self)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}


class AgentStore:
    """Stores the agent records of one project. No method checks who is calling, except `resolve_acting_caller`."""

    def __init__(self, settings: Settings, project_key: str) -> None:
        self._database = SqliteDatabase(settings.state_directory / "agents.db", _MIGRATIONS)
        self._project_key = project_key

    def register_agent(
        self,
        agent_id: str,
        *,
        role: str | None = None,
        tools: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
        layers: Sequence[str] | None = None,
        read_only: Sequence[str] | None = None,
        policy: tuple[str, str] | None = None,
    ) -> AgentRecord:
        """Add or update an agent. An omitted field keeps its value, or for a new agent gets its default.

        `policy` is the version and the hash of a rulebook.
        """
        validate_choices([*(layers or ()), *(read_only or ())], MEMORY_LAYERS, "memory layer")
        validate_choices(actions or (), ITEM_ACTIONS, "action")
        scope = {"tools": tools, "actions": actions, "layers": layers, "read_only": read_only}
        changes: dict[str, object] = {
            name: tuple(dict.fromkeys(values)) for name, values in scope.items() if values is not None
        }
        if role:
            changes["role"] = role
        if policy:
            changes["policy_version"], changes["policy_hash"] = policy
        with self._database.begin_transaction():
            previous = self.find_agent(validate_id(agent_id)) or AgentRecord(agent_id, created=format_timestamp())
            agent = msgspec.structs.replace(previous, **changes)
            record = msgspec.json.encode(agent).decode()
            self._database.execute_sql("REPLACE INTO agents VALUES (?, ?, ?)", self._project_key, agent_id, record)
        return agent

    def find_agent(self, agent_id: str) -> AgentRecord | None:
        if not ID_PATTERN.fullmatch(agent_id):
            return None
        select = "SELECT record FROM agents WHERE project = ? AND id = ?"
        rows = self._database.execute_sql(select, self._project_key, agent_id)
        return _decode_record(rows[0][0]) if rows else None

    def get_agent(self, agent_id: str) -> AgentRecord:
        """Return the agent, or raise `not_found`."""
        if agent := self.find_agent(agent_id):
            return agent
        hint = "its owner registers it with `toolcrib run initialize_new_agent agent_id=...`"
        raise CribError(ErrorCode.NOT_FOUND, f"this project has no agent named {truncate_text(agent_id)}", hint)

    def list_agents(self) -> list[AgentRecord]:
        """Return the project's agents, sorted by id."""
        rows = self._database.execute_sql("SELECT record FROM agents WHERE project = ? ORDER BY id", self._project_key)
        return [_decode_record(record) for (record,) in rows]

    def remove_agent(self, agent_id: str) -> None:
        """Remove the agent's record. Its connections and tokens stop working at their next call."""
        agent = self.get_agent(agent_id)
        self._database.execute_sql("DELETE FROM agents WHERE project = ? AND id = ?", self._project_key, agent.id)

    def build_caller(self, agent_id: str) -> Caller:
        """Return a caller that is bound to the agent and has its current scope. It costs one indexed read."""
        agent = self.get_agent(agent_id)
        return Caller(
            agent=agent.id,
            tool_patterns=agent.tools,
            denied_tools=MANAGEMENT_TOOLS,
            actions=agent.actions,
            read_layers=agent.layers,
            write_layers=agent.write_layers,
        )

    def resolve_acting_caller(self, caller: Caller, agent_id: str | None) -> Caller:
        """Return the caller for a call with an `agent_id`. The owner may act as any agent, an agent only as itself."""
        bound_agent_id = get_bound_agent_id(caller)
        if not bound_agent_id:
            return replace(self.build_caller(agent_id), parent=caller) if agent_id else caller
        if agent_id and agent_id != bound_agent_id:
            raise caller.build_denied_error("act as another agent")
        return caller if caller.agent == bound_agent_id else replace(caller, agent=bound_agent_id)

    def close(self) -> None:
        self._database.close()


def get_bound_agent_id(caller: Caller) -> str | None:
    """Return the agent that `caller` is or acts for, or None if it is the owner (the user)."""
    if caller.agent:
        return caller.agent
    return get_bound_agent_id(caller.parent) if caller.parent else None


def validate_choices(values: Iterable[str], choices: Sequence[str], noun: str) -> None:
    """Raise `invalid` for the first of `values` that is not in `choices`."""
    for value in values:
        if value not in choices:
            message = f"{truncate_text(value)!r} is not a valid {noun}"
            raise CribError(ErrorCode.INVALID, message, f"choose among {', '.join(choices)}")


@lru_cache(maxsize=256)
def _decode_record(record: str) -> AgentRecord:
    return msgspec.json.decode(record, type=AgentRecord)
