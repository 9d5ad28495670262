"""`toolcrib search`, `show`, `help` and `index`."""

import signal

import click

from toolcrib.cli.command import type_option, with_crib
from toolcrib.cli.output import show_progress
from toolcrib.crib import AsyncCrib
from toolcrib.toolbox.calls import Reply


@click.command()
@click.argument("query", nargs=-1, required=True)
@type_option
@click.option("--source", type=click.Choice(["local", "registry", "all"]), default="local", show_default=True)
@click.option("--limit", type=int, default=5, show_default=True)
@with_crib
async def search(crib: AsyncCrib, query: tuple[str, ...], item_type: str | None, source: str, limit: int) -> Reply:
    return await crib.search(" ".join(query), item_type, source, limit)


@click.command()
@click.argument("item_id", metavar="ID")
@type_option
@click.option("--source", type=click.Choice(["project", "user", "registry"]), help="Which copy.")
@click.option("--destination", type=click.Choice(["project", "user"]), help="Copy it into this space.")
@click.option("--version", help="A version or a range.")
@click.option("--file", help="One of the item's files.")
@with_crib
async def show(crib: AsyncCrib, item_id: str, item_type: str | None, **options: str | None) -> Reply:
    reply = await crib.load(item_id, item_type, **options)
    return reply.with_text(reply["content"]) if options["file"] and "content" in reply else reply


@click.command("help")
@click.argument("topic", required=False)
@with_crib
async def help_(crib: AsyncCrib, topic: str | None) -> Reply:
    return await crib.help(topic)


@click.command()
@with_crib
async def index(crib: AsyncCrib) -> Reply:
    """Search works without it, by keyword until the embeddings are ready."""
    # The event loop would defer a signal until this blocking work ends. The index can be interrupted safely.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    search_service = crib.container.search_service
    with show_progress("Reading") as progress:
        search_service.sync_index(progress)
    with show_progress("Embedding") as progress:
        search_service.index.embed_all(progress)
    index_status = search_service.index.get_status()
    return Reply(index_status).with_text(
        f"Indexed {index_status['documents']} entries, {index_status['embedded']} with embeddings"
    )
