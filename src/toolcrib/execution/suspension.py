"""What an adapter needs to know about a call that is suspended until the user gives an approval."""

from collections.abc import Awaitable, Callable

from toolcrib.errors import CribError
from toolcrib.trust.approvals import ApprovalRequiredError


class CallSuspendedError(ApprovalRequiredError):
    """The call may have had effects. Repeating it is still safe, because that resumes it."""

    # False if the call was resumed and then suspended again without finishing any nested call.
    has_progressed: bool
    # Ends the call, and returns the given error with the list of the nested calls that were made.
    cancel_call: Callable[[CribError], Awaitable[CribError]]


def has_call_progressed(error: ApprovalRequiredError) -> bool:
    """Return True if `error` comes from a later point of its call than any earlier error, so a retry is no loop."""
    return isinstance(error, CallSuspendedError) and error.has_progressed


async def cancel_suspended_call(error: ApprovalRequiredError, cause: CribError) -> CribError:
    """End the call that raised `error` if it is suspended, and return the error to report.

    `cause` is the user's refusal, or `error` itself if the process is about to exit.
    """
    if not isinstance(error, CallSuspendedError):
        return cause
    if cause is error:
        hint = (
            "a suspended run ends with its command, and another command starts from the first line; "
            "approve each call at a terminal, or add `--yes`"
        )
        cause = CribError(error.code, error.message, hint, **error.details)
    return await error.cancel_call(cause)
