"""`toolcrib serve`."""

import gc
import os

import click

from toolcrib.cli.command import with_watching_crib
from toolcrib.cli.output import print_status
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.mcp.options import HttpOptions, ServerMode, ServerOptions

_VARIABLES_BY_MODE: dict[ServerMode, str] = {"tools-only": "TOOLS_ONLY", "prompts-only": "PROMPTS_ONLY"}
_DEFAULT_HOST = "127.0.0.1"
_DEFAULT_PORT = 8765
_MAX_PORT = 65535
_DEFAULT_REQUESTS_PER_MINUTE = 120_000


@click.command()
@click.option("--full", is_flag=True, help="The four tools, prompts and resources. This is the default.")
@click.option("--tools-only", is_flag=True, help="No prompts; tools replace them. Also TOOLS_ONLY=1.")
@click.option("--prompts-only", is_flag=True, help="The four tools and prompts; no resources. Also PROMPTS_ONLY=1.")
@click.option("--expose", metavar="PATTERN", multiple=True, help="Also list the tools whose ids match. Repeatable.")
@click.option("--agent", metavar="ID", help="Bind every connection to this agent and its scope.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP, to clients that have a token.")
@click.option("--host", metavar="ADDRESS", help=f"With --http: the address to listen on. Default: {_DEFAULT_HOST}.")
@click.option(
    "--port", type=click.IntRange(0, _MAX_PORT), help=f"With --http. Default: {_DEFAULT_PORT}; 0 selects a free port."
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="With --http: another host name that clients use.")
@click.option(
    "--rate",
    type=click.IntRange(1),
    help=f"With --http: requests per minute for each token. Default: {_DEFAULT_REQUESTS_PER_MINUTE}.",
)
@click.option("--no-token", is_flag=True, help="With --http on loopback: accept every program on this machine.")
@with_watching_crib
async def serve(
    crib: AsyncCrib,
    *,
    full: bool,
    tools_only: bool,
    prompts_only: bool,
    expose: tuple[str, ...],
    agent: str | None,
    http: bool,
    host: str | None,
    port: int | None,
    allow_host: tuple[str, ...],
    rate: int | None,
    no_token: bool,
) -> None:
    """It uses standard input and output, unless `--http` is set."""
    mode = _select_mode({"full": full, "tools-only": tools_only, "prompts-only": prompts_only})
    expose_patterns = tuple(pattern for value in expose for pattern in value.replace(",", " ").split())
    options = ServerOptions(mode, expose_patterns, agent)
    if not http and (host or port is not None or allow_host or rate or no_token):
        message = "--host, --port, --allow-host, --rate and --no-token are for HTTP"
        raise CribError(ErrorCode.INVALID, message, "add `--http`")
    if agent is not None:
        # An unknown agent fails now, instead of at each request.
        crib.container.agents.get_agent(agent)
    if not http and os.isatty(0):
        print_status("waiting for an MCP client on standard input; `toolcrib connect` sets one up")

    # The objects that the SDK's import and the catalog's first scan create live as long as the process. Scanning them
    # for garbage would only delay start-up.
    gc.disable()
    from toolcrib.mcp.stdio import serve_stdio

    crib.container.catalog.list_locations()
    gc.freeze()
    gc.enable()

    if not http:
        await serve_stdio(crib, options)
        return
    http_options = HttpOptions(
        host=host or _DEFAULT_HOST,
        port=_DEFAULT_PORT if port is None else port,
        requests_per_minute=rate or _DEFAULT_REQUESTS_PER_MINUTE,
        allowed_hosts=allow_host,
        requires_token=not no_token,
    )
    await _serve_http(crib, options, http_options)


async def _serve_http(crib: AsyncCrib, options: ServerOptions, http_options: HttpOptions) -> None:
    # A stdio server does not need this module, which is slow to import.
    from toolcrib.mcp.http import serve_http

    def print_url(url: str) -> None:
        print_status(f"serving {crib.container.project} at {url}")
        if http_options.requires_token and not crib.container.tokens.list_tokens():
            print_status("no client can connect until you create a token: `toolcrib token create NAME`")

    await serve_http(crib, options, http_options, print_url)


def _select_mode(flags_by_mode: dict[ServerMode, bool]) -> ServerMode:
    """Return the mode that a flag selects or, without any flag, the mode that an environment variable selects."""
    sources_by_mode = {mode: f"--{mode}" for mode, is_set in flags_by_mode.items() if is_set}
    if not sources_by_mode:
        sources_by_mode = {mode: name for mode, name in _VARIABLES_BY_MODE.items() if _read_boolean_variable(name)}
    if len(sources_by_mode) > 1:
        message = f"{' and '.join(sources_by_mode.values())} exclude one another"
        raise CribError(ErrorCode.INVALID, message, "choose one mode")
    return next(iter(sources_by_mode), "full")


def _read_boolean_variable(name: str) -> bool:
    try:
        return bool(click.BOOL.convert(os.environ.get(name, ""), None, None))
    except click.BadParameter:
        raise CribError(ErrorCode.INVALID, f"{name} is {os.environ[name]!r}", "set it to 1 or 0") from None
