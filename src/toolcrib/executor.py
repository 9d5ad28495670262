"""`ToolExecutor`, which lets a program run a task immediately with one persona."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from toolcrib.crib import PathLike
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import validate_id
from toolcrib.json_types import JsonObject
from toolcrib.library import Crib
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.inline_runner import InlineTaskRequest
from toolcrib.toolbox.calls import current_call

if TYPE_CHECKING:
    from pydantic_ai.models import Model

# A `type` alias is evaluated lazily, so `inspect.signature` works although `Model` is not imported.
type ModelOverride = Model | str | None


class ToolExecutor:
    """Its tasks appear on the project's board like any other. It stores no steps, so the program may use DBOS."""

    def __init__(self, crib: Crib, persona_id: str, agent_id: str | None = None, model: ModelOverride = None) -> None:
        """Use a `Crib` that is already open. `model` overrides the model in the settings."""
        _require_strings(persona_id=persona_id, agent_id=agent_id or "")
        self.crib = crib
        persona = crib.container.personas.get_persona(persona_id)
        self.persona_id = persona.id
        self.agent_id = validate_id(agent_id or persona.default_agent_id)
        self._model = model

    @classmethod
    def for_persona(
        cls,
        persona_id: str,
        agent_id: str | None = None,
        *,
        project: PathLike | None = None,
        home: PathLike | None = None,
        model: ModelOverride = None,
    ) -> Self:
        """Open a `Crib` for `project`, and return an executor that uses it."""
        with ExitStack() as cleanup_on_error:
            crib = cleanup_on_error.enter_context(Crib(project, home=home))
            executor = cls(crib, persona_id, agent_id, model)
            cleanup_on_error.pop_all()
        return executor

    def get_capabilities(self) -> JsonObject:
        """Return `{persona_id, agent_id, description, tools, model}`. `model` is None if none is configured."""
        persona = self.crib.container.personas.get_persona(self.persona_id)
        model = self._model or get_swarm_settings(self.crib.container.settings).model or None
        return {
            "persona_id": self.persona_id,
            "agent_id": self.agent_id,
            "description": persona.description,
            "tools": list(persona.tool_patterns),
            "model": getattr(model, "model_name", model),
        }

    def execute_task(self, text: str, workspace: PathLike | None = None) -> JsonObject:
        """Run a task and return `{success, result, tools_used, persona_id, agent_id}`.

        If no model is available, the task waits on the board, and the reply adds `task_id` and `tools_suggested`.
        """
        directory = os.fspath(workspace) if isinstance(workspace, os.PathLike) else workspace or ""
        _require_strings(text=text, workspace=directory)
        return self.crib.run_coroutine(self._execute_task(text, directory))

    def close(self) -> None:
        self.crib.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    async def _execute_task(self, text: str, workspace: str) -> JsonObject:
        self.crib.container.catalog.begin_operation()
        runner = self.crib.container.inline_task_runner
        request = InlineTaskRequest(
            self.crib.aio.caller, text, self.persona_id, self.agent_id, workspace, parent=current_call.get(None)
        )
        try:
            self._model = runner.open_model(self._model)
        except CribError as error:
            return await runner.defer_task(request, error)
        return await runner.run_task(request, self._model)


def _require_strings(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise CribError(ErrorCode.INVALID, f"`{name}` must be text, not {type(value).__name__}", "pass a `str`")
