"""The source that the Monty interpreter runs before a program, and the names that it shares with `HostFunctions`."""

# Exactly one line, because `diagnostics` subtracts one from each line number. `ToolError` is an alias, because Monty's
# exceptions cannot be subclassed.
PRELUDE_LINE = "import asyncio, json; ToolError = RuntimeError"
ARGUMENTS_VARIABLE = "_toolcrib_arguments"
# Replaces `asyncio.gather` where `return_exceptions` is passed, because Monty's version takes no keyword arguments.
GATHER_FUNCTION = "_toolcrib_gather"
# With this prefix, `call` and `search` take the call's number as their first argument.
NUMBERED_FUNCTION_PREFIX = "_toolcrib_"
# The list of the numbers of the calls that the program has awaited.
AWAITED_CALLS_VARIABLE = "_toolcrib_awaited"

# Runs first if the program can catch an error, to tell a caught failure from one that was never awaited.
AWAIT_TRACKING_SOURCE = """
from asyncio import gather as _toolcrib_asyncio_gather
from itertools import count as _toolcrib_count

_toolcrib_call_numbers = _toolcrib_count()
_toolcrib_awaited = []

async def _toolcrib_record_await(call_number, awaitable):
    _toolcrib_awaited.append(call_number)
    return await awaitable

def _toolcrib_track_awaits(start_call):
    def start_tracked_call(*args, **kwargs):
        call_number = next(_toolcrib_call_numbers)
        return _toolcrib_record_await(call_number, start_call(call_number, *args, **kwargs))
    return start_tracked_call

call = _toolcrib_track_awaits(_toolcrib_call)
search = _toolcrib_track_awaits(_toolcrib_search)

async def _toolcrib_return_exception(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return error

def _toolcrib_gather(*awaitables, return_exceptions=False):
    if return_exceptions:
        awaitables = [_toolcrib_return_exception(awaitable) for awaitable in awaitables]
    return _toolcrib_asyncio_gather(*awaitables)
"""
