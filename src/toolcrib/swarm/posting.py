"""Validates a new task, assigns it to a persona, and adds it to the board."""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from toolcrib.errors import CribError, ErrorCode
from toolcrib.swarm.auction import Bid, compute_bids
from toolcrib.swarm.board import LeaseRequest, TaskBoard
from toolcrib.swarm.constants import MAX_TASK_TEXT_LENGTH
from toolcrib.swarm.persona_scope import PersonaAuthorizer, list_caller_scopes, list_scope_agent_ids
from toolcrib.swarm.personas import PersonaCatalog
from toolcrib.swarm.pruning import TaskPruner
from toolcrib.swarm.task import Task, replace_surrogates
from toolcrib.swarm.toolkit import ToolkitService
from toolcrib.swarm.workspace import WorkspaceService
from toolcrib.toolbox.calls import Caller

if TYPE_CHECKING:
    from toolcrib.swarm.fit_scoring import FitScorer

_TASK_ID_BYTES = 5


class TaskPoster:
    def __init__(
        self,
        board: TaskBoard,
        personas: PersonaCatalog,
        authorizer: PersonaAuthorizer,
        toolkit: ToolkitService,
        workspaces: WorkspaceService,
        pruner: TaskPruner,
        get_fit_scorer: Callable[[], FitScorer],
    ) -> None:
        self._board = board
        self._personas = personas
        self._authorizer = authorizer
        self._toolkit = toolkit
        self._workspaces = workspaces
        self._pruner = pruner
        self._get_fit_scorer = get_fit_scorer

    def post_task(
        self,
        caller: Caller,
        text: str,
        *,
        assign_to: str | None,
        workspace: str | None,
        agent_id: str | None = None,
        lease: LeaseRequest | None = None,
    ) -> Task:
        """Store a task and return it. This blocks, so call it in a thread.

        Args:
            assign_to: A persona that gets the task without an auction.
            workspace: A directory, which needs a grant. By default, the task gets a scratch directory.
            agent_id: The agent that works as the persona, instead of the persona's default agent.
            lease: Starts the task immediately, so that no other worker can lease it.
        """
        text = _validate_task_text(text)
        directory = self._workspaces.normalize_directory(workspace) if workspace else ""
        if assign_to:
            bids = []
            persona_id = self._personas.get_persona(assign_to).id
        else:
            bids = self._run_auction(text)
            persona_id = bids[0].persona_id
        poster_scopes = list_caller_scopes(caller)
        poster_ids = list_scope_agent_ids(poster_scopes)
        persona = self._authorizer.authorize_task(persona_id, directory, poster_ids)
        agent_id = agent_id or persona.default_agent_id
        persona_caller = self._authorizer.build_persona_caller(persona, agent_id, poster_scopes)
        task = Task(
            id=secrets.token_hex(_TASK_ID_BYTES),
            text=text,
            persona_id=persona.id,
            agent_id=agent_id,
            workspace=directory,
            posted_by=" ".join(poster_ids),
            poster_scopes=poster_scopes,
            bids=bids,
            tools_suggested=self._toolkit.suggest_tools(persona_caller, text),
        )
        self._pruner.prune_tasks()
        return self._board.add_task(task, lease)

    def _run_auction(self, text: str) -> list[Bid]:
        personas = list(self._personas.load_roster().active.values())
        if not personas:
            hint = "`toolcrib task agents` shows the state of each persona"
            raise CribError(ErrorCode.NOT_FOUND, "no persona can bid", hint)
        fits = self._get_fit_scorer().score_personas(text, personas)
        return compute_bids(fits, self._board.get_persona_stats())


def _validate_task_text(text: str) -> str:
    """Return `text` without surrounding whitespace, or raise `invalid`."""
    if not text.strip() or len(text) > MAX_TASK_TEXT_LENGTH:
        message = f"a task's text must have 1 to {MAX_TASK_TEXT_LENGTH} characters"
        raise CribError(ErrorCode.INVALID, message, "put long material in its workspace")
    if replace_surrogates(text) != text:
        raise CribError(ErrorCode.INVALID, "the task is not UTF-8 text", "pass it as UTF-8")
    return text.strip()
