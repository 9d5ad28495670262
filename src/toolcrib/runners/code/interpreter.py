"""Runs a program within its limits in Monty, a sandboxed Python interpreter, and builds the reply."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Any

from pydantic_monty import MontyError, MontyRuntimeError, MontySyntaxError

from toolcrib.errors import CribError
from toolcrib.execution.pipeline import MAX_CALL_DEPTH
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.runners.code.config import CodeSettings
from toolcrib.runners.code.diagnostics import build_run_error, build_unawaited_call_error, build_validation_error
from toolcrib.runners.code.host import HostFunctions
from toolcrib.runners.code.prelude import (
    ARGUMENTS_VARIABLE,
    AWAIT_TRACKING_SOURCE,
    AWAITED_CALLS_VARIABLE,
    PRELUDE_LINE,
)
from toolcrib.runners.code.program import SNIPPET_NAME, Program
from toolcrib.runners.code.run import MAX_SESSIONS_PER_DEPTH, CodeRun
from toolcrib.runners.code.values import convert_to_json
from toolcrib.runners.code.worker_pool import WorkerPool
from toolcrib.toolbox.calls import Reply

# Suspended runs keep their sessions, but hold at most half of these.
_MAX_RUNS_PER_DEPTH = 2 * MAX_SESSIONS_PER_DEPTH
_MAX_OUTPUT_LENGTH = 100_000


class MontyInterpreter:
    def __init__(self) -> None:
        # Enough for the runs at every depth from 0 to `MAX_CALL_DEPTH`, and for `validate_program`.
        self._workers = WorkerPool(max_processes=_MAX_RUNS_PER_DEPTH * (MAX_CALL_DEPTH + 2))
        # Each nesting depth has its own semaphore. With a shared one, outer programs could take every slot and then
        # wait forever for the workflows that they call.
        self._run_slots: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_MAX_RUNS_PER_DEPTH))

    async def run_program(
        self,
        program: Program,
        arguments: JsonObject,
        run: CodeRun,
        host: HostFunctions,
        limits: CodeSettings,
        call_depth: int,
    ) -> Reply:
        output = _OutputBuffer()
        try:
            async with (
                run.limit_time(limits.timeout),
                run.reserve_session(call_depth),
                self._run_slots[call_depth],
                host.serve_calls(),
            ):
                value, awaited_calls = await self._evaluate_program(program, arguments, host, limits, output)
                result = convert_to_json(value, "the result", limits.result_mb)
            # The program ended normally, so it either caught each failure or never awaited that call.
            for failed_call in host.failed_calls:
                if failed_call.call_number not in awaited_calls:
                    raise build_unawaited_call_error(failed_call.error)
        except (MontyError, TimeoutError, CribError) as error:
            run_error = build_run_error(error, program, host.errors_by_text, limits)
            if stdout := output.get_text():
                run_error.details["stdout"] = stdout
            raise run_error from None
        return _build_reply(program, result, output.get_text(), host.format_note())

    async def validate_program(self, program: Program, limits: CodeSettings) -> None:
        """Raise `invalid` if `program` uses a module or a syntax that Monty lacks. Only its imports are run."""
        # The first source checks the imports. The second checks the syntax, because Monty compiles all of it before its
        # first line exits. Each has one leading line in place of `PRELUDE_LINE`, so line numbers match a run's.
        for source in (f"\n{program.import_source}", f"raise SystemExit\n{program.source}"):
            try:
                async with self._workers.open_session(limits) as session:
                    await session.feed_run(source, print_callback=_OutputBuffer().append_text)
            except (MontyRuntimeError, MontySyntaxError) as error:
                if not isinstance(error.exception(), SystemExit):
                    raise build_validation_error(error, program) from None

    async def aclose(self) -> None:
        await self._workers.aclose()

    async def _evaluate_program(
        self, program: Program, arguments: JsonObject, host: HostFunctions, limits: CodeSettings, output: _OutputBuffer
    ) -> tuple[Any, set[int]]:
        """Return the program's value, and the numbers of the calls whose failure it may have caught."""
        async with self._workers.open_session(limits) as session:
            run_source = partial(session.feed_run, external_lookup=host.functions, print_callback=output.append_text)
            if program.can_catch_errors:
                await run_source(AWAIT_TRACKING_SOURCE)
            value = await run_source(f"{PRELUDE_LINE}\n{program.source}", inputs={ARGUMENTS_VARIABLE: arguments})
            if not program.can_catch_errors:
                return value, set()
            return value, set(await run_source(AWAITED_CALLS_VARIABLE))


class _OutputBuffer:
    """Keeps the start of what a program prints, and counts the rest."""

    def __init__(self) -> None:
        self._chunks: list[str] = []
        self._total_length = 0

    def append_text(self, stream_name: str, text: str) -> None:
        if self._total_length < _MAX_OUTPUT_LENGTH:
            self._chunks.append(truncate_text(text, _MAX_OUTPUT_LENGTH - self._total_length))
        self._total_length += len(text)

    def get_text(self) -> str:
        text = "".join(self._chunks).removesuffix("\n")
        if self._total_length > _MAX_OUTPUT_LENGTH:
            text += f"\n[{self._total_length - _MAX_OUTPUT_LENGTH} more characters were printed]"
        return text


def _build_reply(program: Program, result: Any, stdout: str, note: str) -> Reply:
    reply = Reply(result=result)
    if stdout:
        reply.text = stdout if result is None else f"{stdout}\n{reply.to_text()}"
        reply["stdout"] = stdout
    elif result is None and program.name == SNIPPET_NAME:
        reply.text = "null (only the last expression and what is printed come back)"
    if note:
        reply["note"] = note
        if reply.text:
            reply.text += f"\nnote: {note}"
    return reply
