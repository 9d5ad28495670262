"""`toolcrib demo`: the real lifecycle of a tool, in a temporary project and user space."""

import tempfile
import time
from collections.abc import Awaitable, Collection
from pathlib import Path

import click

from toolcrib.cli.command import with_crib
from toolcrib.cli.output import is_json_requested
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Reply

_WORD_TALLY_SOURCE = '''"""Count how often each word occurs in a text."""
from collections import Counter

def main(text: str, top: int = 2) -> dict[str, int]:
    return dict(Counter(text.lower().split()).most_common(top))
'''
_PRINT_FILE_SOURCE = '''"""Print a file."""

def main(name: str) -> str:
    return open(name).read()
'''


@click.command()
@with_crib
async def demo(crib: AsyncCrib) -> Reply:
    """It shows a refused tampering and a refused file read, and leaves nothing behind but the search model."""
    with tempfile.TemporaryDirectory(prefix="toolcrib-demo-") as directory:
        project = Path(directory, "project")
        project.mkdir()
        async with AsyncCrib(project, home=Path(directory, "home")) as demo_crib:
            walkthrough = _DemoWalkthrough(demo_crib)
            await walkthrough.create_search_and_run()
            await walkthrough.tamper_and_sign()
            await walkthrough.request_and_approve()
    reply = Reply(ok=True, steps=walkthrough.steps)
    return reply.with_text("\nNext: `toolcrib connect CLIENT` gives this to your agent.")


class _DemoWalkthrough:
    def __init__(self, crib: AsyncCrib) -> None:
        self._crib = crib
        self.steps: list[JsonObject] = []

    async def create_search_and_run(self) -> None:
        crib = self._crib
        creation = crib.execute("word_tally", {"content": _WORD_TALLY_SOURCE}, action="create")
        await self._run_step("An agent writes a tool", creation, source=_WORD_TALLY_SOURCE)
        await self._run_step("It finds the tool again", self._search_for_tool())
        arguments = {"text": "to be or not to be"}
        await self._run_step("It runs the tool in the sandbox", crib.execute("word_tally", arguments))
        title = "The next call is a fresh process too, but a warm one"
        await self._run_step(title, crib.execute("word_tally", arguments))

    async def tamper_and_sign(self) -> None:
        crib = self._crib
        file = Path((await crib.load("word_tally"))["path"])
        file.write_text(file.read_text().replace("lower", "upper"))
        call = crib.execute("word_tally", {"text": "a"})
        await self._run_step("Someone changes the file", call, expected_codes=[ErrorCode.MODIFIED])
        await self._run_step("Signing it again shows the change", crib.execute("word_tally", action="update"))

    async def request_and_approve(self) -> None:
        crib = self._crib
        (crib.container.project / "notes.txt").write_text("The launch is on Friday.")
        await crib.execute("print_file", {"content": _PRINT_FILE_SOURCE}, action="create")
        arguments = {"name": "notes.txt"}
        call = crib.execute("print_file", arguments)
        await self._run_step("A tool reads a file that it was not granted", call, expected_codes=list(ErrorCode))
        update = crib.execute("print_file", {"permissions": {"read": ["notes.txt"]}}, action="update")
        await self._run_step("The agent asks for that one file", update)
        approval_service = crib.container.approval_service
        await approval_service.approve_requests(approval_service.list_pending_requests("print_file"))
        await self._run_step("A person approves, here the demo itself", crib.execute("print_file", arguments))

    async def _search_for_tool(self) -> Reply:
        note, query = "", "which terms are most frequent in this text?"
        search_service = self._crib.container.search_service
        try:
            search_service.sync_index()
            search_service.index.embed_all()
        except CribError as error:
            note, query = f"(by keyword only: {error.message})\n", "count the words in this text"
        reply = await self._crib.search(query, limit=1)
        return reply.with_text(f"{note}> {query}\n{reply.to_text()}")

    async def _run_step(
        self, title: str, operation: Awaitable[Reply], source: str = "", expected_codes: Collection[ErrorCode] = ()
    ) -> None:
        """Print `title`, `source` and the outcome. With `expected_codes`, `operation` must fail with one of them."""
        _print_styled(f"\n{len(self.steps) + 1}. {title}", bold=True)
        start_time = time.perf_counter()
        try:
            reply = await operation
            outcome, text = dict(reply), reply.to_text()
        except CribError as error:
            if error.code not in expected_codes:
                raise
            outcome, text = error.to_dict(), f"error: {error.message}\nhint: {error.hint}"
        else:
            if expected_codes:
                raise CribError(ErrorCode.FAILED, f"this should have been refused: {title}", "run `toolcrib doctor`")
        if "result" in outcome:
            text += f"  ({(time.perf_counter() - start_time) * 1000:.1f} ms)"
        self.steps.append({"step": title, "reply": outcome})
        text = text.replace(f"{self._crib.container.project}/", "")
        lines = (f"{source}\n{text}" if source else text).splitlines()
        _print_styled("\n".join(f"   {line}" for line in lines), color="red" if expected_codes else None)


def _print_styled(text: str, *, bold: bool = False, color: str | None = None) -> None:
    if not is_json_requested():
        click.secho(text, bold=bold, fg=color)
