"""Reports the lines of a call's stderr as progress messages."""

import asyncio
import contextlib

from toolcrib.formatting import truncate_text
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import CallContext

_MAX_MESSAGE_LENGTH = 300
# Of the lines that arrive together, only this many of the last are reported.
_MAX_BATCH_LINES = 20
# A shorter line of a multi-line secret, such as a brace, reveals nothing.
_MIN_SECRET_LINE_LENGTH = 4
_FLUSH_TIMEOUT_SECONDS = 1


class StderrProgress:
    """Sends each complete line, masked and in order. An incomplete line is withheld: it could end inside a secret."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._unsent_output = bytearray()
        # The length of the prefix of `_unsent_output` that consists of complete lines.
        self._complete_length = 0
        self._line_count = 0
        self._send_task: asyncio.Task[None] | None = None

    def add_output(self, data: bytes) -> None:
        if not self._context.callbacks.report_progress:
            return
        # A progress bar ends each of its updates with a carriage return.
        if line_end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
            self._complete_length = len(self._unsent_output) + line_end
        self._unsent_output += data
        if line_end and (self._send_task is None or self._send_task.done()):
            self._send_task = asyncio.create_task(self._send_lines())

    async def flush_messages(self) -> None:
        """Wait for the pending messages, which must precede the reply, and drop those that the client does not take."""
        if self._send_task:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._send_task, _FLUSH_TIMEOUT_SECONDS)

    def cancel_messages(self) -> None:
        if self._send_task:
            self._send_task.cancel()

    async def _send_lines(self) -> None:
        while self._complete_length:
            text = self._unsent_output[: self._complete_length].decode(errors="replace")
            del self._unsent_output[: self._complete_length]
            self._complete_length = 0
            lines = [line for line in map(str.strip, self._mask_text(text).splitlines()) if line]
            self._line_count += len(lines)
            batch = lines[-_MAX_BATCH_LINES:]
            for line_number, line in enumerate(batch, self._line_count - len(batch) + 1):
                # A client that has disconnected must not fail the call.
                with contextlib.suppress(Exception):
                    await self._context.report_progress(line_number, None, truncate_text(line, _MAX_MESSAGE_LENGTH))

    def _mask_text(self, text: str) -> str:
        secrets = self._context.secrets
        masked_text: str = mask_secrets(text, secrets)
        # The lines of a multi-line secret, such as a private key, can arrive in separate batches.
        for name, value in secrets.items():
            if (secret_lines := value.splitlines()) != [value]:
                for secret_line in sorted(map(str.strip, secret_lines), key=len, reverse=True):
                    if len(secret_line) >= _MIN_SECRET_LINE_LENGTH:
                        masked_text = masked_text.replace(secret_line, f"[secret {name}]")
        return masked_text
