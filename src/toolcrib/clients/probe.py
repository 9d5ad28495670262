"""Starts an entry's command as a client does, and checks that it lists Toolcrib's tools."""

import tempfile

import anyio

from toolcrib.clients.launch import EntryLaunch
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.operations import OPERATIONS

_MAX_QUOTED_LENGTH = 500


async def find_launch_problem(launch: EntryLaunch, timeout: float) -> str | None:
    """Return the reason why `launch` does not list Toolcrib's tools within `timeout` seconds, or None if it does."""
    # The SDK is slow to import, and not needed unless a client is connected.
    from mcp import Client, StdioServerParameters, stdio_client

    command, *arguments = launch.command_line
    server = StdioServerParameters(
        command=command, args=arguments, env=launch.environment, cwd=launch.working_directory
    )
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        try:
            with anyio.fail_after(timeout):
                async with Client(stdio_client(server, stderr), mode="legacy") as client:
                    tool_names = {tool.name for tool in (await client.list_tools()).tools}
        except TimeoutError:
            problem = f"{command} listed no tools within {timeout:g} seconds"
        except Exception as error:
            problem = f"{command} failed in {launch.working_directory}: {_get_first_cause(error)}"
        else:
            missing_names = [name for name in OPERATIONS if name not in tool_names]
            return f"{command} does not list {', '.join(missing_names)}" if missing_names else None
        stderr.seek(0)
        # Masking precedes truncation, which could otherwise leave half of a secret.
        output = mask_secrets(stderr.read(), launch.environment).strip()[-_MAX_QUOTED_LENGTH:]
    return f"{problem}; it last wrote: {output}" if output else problem


def _get_first_cause(error: BaseException) -> BaseException:
    """Unwrap the exception groups of the SDK's task groups."""
    return _get_first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
