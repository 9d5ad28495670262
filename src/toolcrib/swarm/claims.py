"""Lets a client act as the worker: it claims a task, calls the persona's tools, and reports the result."""

import asyncio

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.swarm.assignment import Assignment, AssignmentService
from toolcrib.swarm.board import TaskBoard
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.swarm.persona_scope import PersonaAuthorizer, list_caller_agent_ids
from toolcrib.swarm.personas import PersonaCatalog
from toolcrib.swarm.replies import build_claim_reply, build_completion_reply
from toolcrib.swarm.task import CLIENT_WORKER, Task, TaskState, get_leased_task_id
from toolcrib.toolbox.calls import CallContext, Caller, Reply

_MAX_RESULT_LENGTH = 200_000


class ClaimService:
    """Implements the tools `claim_task`, `call_task_tool` and `complete_task`.

    A `claim` is the lease token that `claim_task` returned: the exclusive right to run the task until it expires.
    """

    def __init__(
        self,
        settings: Settings,
        board: TaskBoard,
        personas: PersonaCatalog,
        authorizer: PersonaAuthorizer,
        assignments: AssignmentService,
    ) -> None:
        self._settings = settings
        self._board = board
        self._personas = personas
        self._authorizer = authorizer
        self._assignments = assignments

    async def claim_task(self, context: CallContext, task_id: str | None, persona_name: str | None) -> JsonObject:
        """Lease the task `task_id`, or else the oldest waiting task, and return its briefing."""
        task = await asyncio.to_thread(self._lease_task, context.caller, task_id, persona_name)
        assignment = self._build_assignment(context, task)
        try:
            briefing = await self._assignments.load_briefing(assignment)
        except BaseException:
            await self._assignments.release_task(assignment, "the claim was not delivered")
            raise
        return build_claim_reply(task, briefing)

    async def call_task_tool(self, context: CallContext, claim: str, tool_id: str, arguments: JsonObject) -> Reply:
        assignment = await asyncio.to_thread(self._get_assignment, context, claim)
        tool_call = self._assignments.call_tool(assignment, tool_id, arguments)
        reply = await self._assignments.run_with_lease(assignment, tool_call)
        if isinstance(reply, CribError):
            raise reply
        return reply

    async def complete_task(self, context: CallContext, claim: str, success: bool, result_text: str) -> JsonObject:
        if len(result_text) > _MAX_RESULT_LENGTH:
            message = f"`result` is longer than {_MAX_RESULT_LENGTH} characters"
            raise CribError(ErrorCode.INVALID, message, "put the rest in a file")
        assignment = await asyncio.to_thread(self._get_assignment, context, claim)
        return build_completion_reply(await self._assignments.finish_task(assignment, success, result_text))

    def _lease_task(self, caller: Caller, task_id: str | None, persona_name: str | None) -> Task:
        agent_ids = list_caller_agent_ids(caller)
        self._board.release_expired_leases()
        if task_id:
            candidates = [self._board.get_task(task_id, agent_ids)]
        else:
            candidates = self._board.list_tasks(agent_ids, TaskState.ASSIGNED, oldest_first=True)
        claim_seconds = get_swarm_settings(self._settings).claim_seconds
        authorization_errors = []
        for task in candidates:
            if task.state != TaskState.ASSIGNED or persona_name not in (None, task.persona_id, task.agent_id):
                continue
            try:
                self._authorizer.authorize_task(task.persona_id, task.workspace, [*task.posted_by.split(), *agent_ids])
            except CribError as error:
                authorization_errors.append(error)
                continue
            if claimed_task := self._board.claim_task(task.id, claim_seconds, " ".join(agent_ids)):
                return claimed_task
        if authorization_errors:
            raise authorization_errors[0]
        raise self._build_no_task_error(task_id, persona_name)

    def _build_no_task_error(self, task_id: str | None, persona_name: str | None) -> CribError:
        hint = "`list_tasks` with the state `assigned` shows the waiting tasks"
        if task_id:
            task = self._board.get_task(task_id)
            message = f"the task {task_id} belongs to {task.persona_id}, and is {task.state}"
            return CribError(ErrorCode.INVALID, message, hint)
        if persona_name:
            # This raises a more specific error if the persona is unknown or not approved.
            self._personas.get_persona(persona_name)
        return CribError(ErrorCode.NOT_FOUND, "no task is waiting", hint)

    def _get_assignment(self, context: CallContext, claim: str) -> Assignment:
        agent_ids = list_caller_agent_ids(context.caller)
        self._board.release_expired_leases()
        # A task that the caller cannot see must be `not_found`, whatever the state of its lease.
        self._board.get_task(get_leased_task_id(claim), agent_ids)
        task = self._board.get_leased_task(claim)
        if task.worker != CLIENT_WORKER or task.claimed_by != " ".join(agent_ids):
            raise context.caller.build_denied_error("use another caller's claim")
        return self._build_assignment(context, task)

    def _build_assignment(self, context: CallContext, task: Task) -> Assignment:
        claim_seconds = get_swarm_settings(self._settings).claim_seconds
        return Assignment(task, claim_seconds, claimer=context.caller, parent=context)
