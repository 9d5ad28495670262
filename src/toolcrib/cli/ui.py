"""`toolcrib ui`."""

import threading
import webbrowser

import click

from toolcrib.cli.command import with_watching_crib
from toolcrib.cli.output import is_json_requested, print_reply, print_status
from toolcrib.crib import AsyncCrib
from toolcrib.toolbox.calls import Reply
from toolcrib.web import DEFAULT_PORT


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"Default: {DEFAULT_PORT} if it is free; 0 selects a free one."
)
@click.option("--no-open", is_flag=True, help="Print the link without opening a browser.")
@with_watching_crib
async def ui(crib: AsyncCrib, port: int | None, no_open: bool) -> None:
    """It listens on loopback. Anyone who has the printed link can approve and run tools as you."""
    # Starlette and Jinja are slow to import, and `--help` does not need them.
    from toolcrib.web.app import serve_dashboard
    from toolcrib.web.auth import DashboardSession

    def announce_session(session: DashboardSession) -> None:
        if not is_json_requested():
            print_status(f"Serving the dashboard of {crib.container.project}; Ctrl-C stops it")
        print_reply(Reply(url=session.url).with_text(session.url))
        if not no_open:
            # With some browsers, `open` does not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[session.create_single_use_url()], daemon=True).start()

    await serve_dashboard(crib, port, announce_session)
