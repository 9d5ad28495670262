"""Turns an async function into a command: the shared options, the event loop, the `AsyncCrib` and the exit status."""

import asyncio
import functools
import gc
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import click

from toolcrib.cli.output import get_inherited_option, print_error, print_reply
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError
from toolcrib.items.models import ITEM_TYPES
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.toolbox.calls import Caller, Reply

_STARTUP_SECONDS = 3
_NORMAL_GC_THRESHOLD = 700
# The `mallopt` parameter of glibc.
_M_ARENA_MAX = -8

CommandHandler = Callable[..., Awaitable[Reply | None]]

type_option = click.option("--type", "item_type", type=click.Choice([*ITEM_TYPES, "script"]), help="The type of item.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Answer yes, as a script must.")


def with_crib(handler: CommandHandler, *, watch: bool = False) -> Callable[..., None]:
    """Make `handler(crib, **options)` a Click callback that prints the reply. A reply with `ok: false` exits with 1."""

    @click.option("--project", metavar="DIR", help="The project.")
    @click.option("--json", "as_json", is_flag=True, help="Print the reply as JSON.")
    @functools.wraps(handler)
    def run_command(**options: Any) -> None:
        # These are read from the Click context, as they may also precede the subcommand.
        del options["project"], options["as_json"]
        try:
            reply = asyncio.run(_run_handler(handler, options, watch=watch))
        except CribError as error:
            print_error(error)
            sys.exit(1)
        except asyncio.CancelledError:
            sys.exit(128 + signal.SIGTERM)
        if reply is not None:
            print_reply(reply)
            if reply.get("ok") is False or reply.is_upstream_error:
                sys.exit(1)

    return run_command


def with_watching_crib(handler: CommandHandler) -> Callable[..., None]:
    """Like `with_crib`, for a long-running command, whose catalog watches the files instead of rescanning them."""
    return with_crib(handler, watch=True)


def get_project_option() -> str | None:
    project: str | None = get_inherited_option("project")
    return project


async def _run_handler(handler: CommandHandler, options: dict[str, Any], *, watch: bool) -> Reply | None:
    task = asyncio.current_task()
    assert task is not None
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    # `toolcrib.cli` raises the threshold for a fast start. A long-running command needs normal collection.
    loop.call_later(_STARTUP_SECONDS, gc.set_threshold, _NORMAL_GC_THRESHOLD)
    if watch:
        _limit_malloc_arenas()
    with translate_storage_errors():
        async with AsyncCrib(get_project_option(), caller=Caller(is_user=True, interface="cli"), watch=watch) as crib:
            return await handler(crib, **options)


def _limit_malloc_arenas() -> None:
    """Make all threads share one glibc arena. Otherwise a server's memory grows with the peak of each thread."""
    import ctypes

    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
