"""`Crib`, the synchronous form of `AsyncCrib`."""

import asyncio
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, Self

from toolcrib.crib import AsyncCrib, PathLike
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Caller, Reply

_SHUTDOWN_TIMEOUT_SECONDS = 30


class Crib:
    """The four operations. Any thread may call them: they run on an event loop in a background thread."""

    def __init__(
        self, project: PathLike | None = None, *, home: PathLike | None = None, caller: Caller | None = None
    ) -> None:
        self.aio = AsyncCrib(project, home=home, caller=caller)
        self.container = self.aio.container
        # A tool that is registered here in the scope `owner` is found by `search` and run by `execute`.
        self.toolbox = self.container.toolbox
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="toolcrib", daemon=True)
        self._thread.start()
        self._finalizer = weakref.finalize(self, _shut_down, self.aio, self._loop, self._thread)

    def search(
        self, query: str, item_type: str | None = None, source: str = "local", limit: int = 5, **options: Any
    ) -> Reply:
        return self.run_coroutine(self.aio.search(query, item_type, source, limit, **options))

    def load(self, item_id: str, item_type: str | None = None, **options: Any) -> Reply:
        return self.run_coroutine(self.aio.load(item_id, item_type, **options))

    def execute(
        self,
        item_id: str,
        parameters: JsonObject | None = None,
        *,
        action: str = "run",
        item_type: str = "tool",
        **options: Any,
    ) -> Reply:
        return self.run_coroutine(self.aio.execute(item_id, parameters, action=action, item_type=item_type, **options))

    def help(self, topic: str | None = None) -> Reply:
        return self.run_coroutine(self.aio.help(topic))

    def run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the background loop and return its result. A `KeyboardInterrupt` cancels it."""
        if error := self._get_deadlock_error():
            coroutine.close()
            raise error
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Stop the warm processes and servers. This also happens on garbage collection and at exit."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _get_deadlock_error(self) -> CribError | None:
        """Return an error if waiting for the background loop would never end."""
        if not self._finalizer.alive:
            return CribError(ErrorCode.INVALID, "this Crib is closed", "make a new one")
        if not self._thread.is_alive():
            message = "this Crib was made before the process forked"
            return CribError(ErrorCode.INVALID, message, "make one in each process")
        if threading.current_thread() is self._thread:
            message = "an async handler cannot wait for the Crib that runs it"
            return CribError(ErrorCode.INVALID, message, "in the handler, await the same call on `crib.aio`")
        return None


def _shut_down(crib: AsyncCrib, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    if not thread.is_alive():
        # This is a forked child, which must not touch its parent's loop and processes.
        return
    close_future = asyncio.run_coroutine_threadsafe(crib.aclose(), loop)
    close_future.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    # The garbage collector may run on the loop's own thread, which cannot join itself.
    if threading.current_thread() is not thread:
        thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
        if not thread.is_alive():
            loop.close()
