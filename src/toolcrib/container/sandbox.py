"""Wires the sandbox's health check. `ScriptRunner` needs no wiring: see `get_runner_by_path`."""

from toolcrib.container.execution import ExecutionContainer
from toolcrib.json_types import JsonObject


class SandboxContainer(ExecutionContainer):
    async def check_sandbox_health(self) -> JsonObject:
        from toolcrib.runners.sandbox.probes import check_sandbox_health

        return await check_sandbox_health(self.settings)
