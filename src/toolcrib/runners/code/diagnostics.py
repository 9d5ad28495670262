"""Translates the failure of a program in the Monty interpreter into an error with a line number and a hint."""

from collections.abc import Mapping

from pydantic_monty import MontyCrashedError, MontyError, MontyRuntimeError, MontySyntaxError

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.runners.code.config import CodeSettings
from toolcrib.runners.code.host import build_call_limit_error
from toolcrib.runners.code.program import Program

_MAX_MESSAGE_LENGTH = 2000
_MAX_SOURCE_LINE_LENGTH = 300
_SUBSET_HINT = "Monty runs a subset of Python; `help code-mode` says what it lacks"
_NO_IO_HINT = "code has no files, environment or network: `call` a tool that has"
_CALL_HINT = 'a tool is called with `await call("tool_id", name=value)`, which needs no import'
# Each key is a substring of an exception's text. These take precedence over `_HINTS_BY_TYPE`.
_HINTS_BY_TEXT = {
    "'coroutine'": "put `await` before the call",
    "is not supported in this environment": _NO_IO_HINT,
    "No module named 'toolcrib'": _CALL_HINT,
    "'RuntimeError' object has no attribute": "a ToolError has only its text, `code: message`",
    "module '": _SUBSET_HINT,
}
_HINTS_BY_TYPE: dict[type[BaseException], str] = {
    NotImplementedError: _SUBSET_HINT,
    ModuleNotFoundError: _SUBSET_HINT,
    ImportError: _SUBSET_HINT,
    SyntaxError: _SUBSET_HINT,
    PermissionError: _NO_IO_HINT,
    NameError: f"define it first, as nothing is kept between runs; {_CALL_HINT}",
    RecursionError: "look for a function that calls itself without end",
}


def build_run_error(
    error: Exception, program: Program, call_errors: Mapping[str, CribError], limits: CodeSettings
) -> CribError:
    """Return the error to report for a failed run. `call_errors` has the errors of its tool calls by their text."""
    cause = _translate_error(error, call_errors, limits)
    # If the program can catch errors, `AWAIT_TRACKING_SOURCE` is input 0 and the program is input 1.
    line_number = _find_line_number(error, program, input_index=1 if program.can_catch_errors else 0)
    if not line_number:
        return CribError(cause.code, f"{program.name}: {cause.message}", cause.hint, **cause.details)
    prefix = f"{program.name}, line {line_number}: "
    # A recursive workflow would otherwise repeat the prefix for each level.
    message = prefix + cause.message.removeprefix(prefix)
    source_line = truncate_text(program.original_lines[line_number - 1].strip(), _MAX_SOURCE_LINE_LENGTH)
    details = cause.details | {"line": line_number, "source": source_line}
    return CribError(cause.code, message, cause.hint, **details)


def build_validation_error(error: MontyRuntimeError | MontySyntaxError, program: Program) -> CribError:
    """Return the `invalid` error for a module or a syntax that Monty does not support."""
    line_number = _find_line_number(error, program, input_index=0)
    hint = _find_hint(error.exception()) or _SUBSET_HINT
    return CribError(ErrorCode.INVALID, f"{program.name}, line {line_number}: {error}", hint, line=line_number)


def build_unawaited_call_error(error: CribError) -> CribError:
    hint = f"put `await` before it, or pass it to asyncio.gather; {error.hint}"
    return CribError(error.code, f"a call that was never awaited failed: {error.message}", hint, **error.details)


def _translate_error(error: Exception, call_errors: Mapping[str, CribError], limits: CodeSettings) -> CribError:
    if isinstance(error, CribError):
        return error
    # The only other error that a run reports is the `TimeoutError` of its total time limit.
    if not isinstance(error, MontyError):
        message = f"it was not finished after {limits.timeout:g} s"
        return CribError(ErrorCode.TIMEOUT, message, "do the work in parts, or run calls together with asyncio.gather")
    exception = error.exception()
    text = str(exception)
    if isinstance(exception, RuntimeError) and text in call_errors:
        return call_errors[text]
    if getattr(error, "timed_out", False) or (isinstance(exception, TimeoutError) and "time limit exceeded" in text):
        message = f"it computed for more than {limits.compute_seconds:g} s"
        return CribError(ErrorCode.TIMEOUT, message, "look for an endless loop; heavy work belongs in a script tool")
    if isinstance(exception, MemoryError):
        message = f"it needed more than {limits.memory_mb} MB of memory"
        return CribError(ErrorCode.LIMIT, message, "keep less data at once")
    # Monty suspends a program for each call, and `WorkerPool` derives this limit from `limits.calls`.
    if isinstance(exception, RuntimeError) and text.startswith("suspension limit"):
        return build_call_limit_error(limits)
    if isinstance(error, MontyCrashedError):
        return CribError(ErrorCode.FAILED, f"the interpreter stopped: {error}", "try simpler code, or less data")
    hint = _find_hint(exception) or "correct the code; the calls before that line were made"
    return CribError(ErrorCode.FAILED, truncate_text(str(error), _MAX_MESSAGE_LENGTH), hint)


def _find_hint(exception: BaseException) -> str | None:
    for substring, hint in _HINTS_BY_TEXT.items():
        if substring in str(exception):
            return hint
    return _HINTS_BY_TYPE.get(type(exception))


def _find_line_number(error: Exception, program: Program, input_index: int) -> int | None:
    """Return the innermost line of the traceback that the author wrote.

    Monty numbers the sources that a session runs from 0. `input_index` is the number of the program's source.
    """
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return None
    for frame in reversed(error.traceback()):
        # One generated line precedes the author's first line.
        line_number = frame.line - 1
        if frame.filename == f"<python-input-{input_index}>" and line_number <= len(program.original_lines):
            return line_number
    return None
