"""Prints data to stdout, and status and progress to stderr. An error goes to stdout only with `--json`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from toolcrib.errors import CribError, format_error
from toolcrib.items.rendering import escape_unprintable
from toolcrib.toolbox.calls import Reply, to_json


def get_inherited_option(name: str) -> Any:
    """Return an option that may come before or after the subcommand, or None."""
    context = click.get_current_context(silent=True)
    while context and not context.params.get(name):
        context = context.parent
    return context.params[name] if context else None


def is_json_requested() -> bool:
    return bool(get_inherited_option("as_json"))


def print_reply(reply: Reply) -> None:
    """Print `reply`. Control characters are escaped for a terminal, and written unchanged to a pipe."""
    text = to_json(reply) if is_json_requested() else reply.to_text()
    if not text:
        return
    needs_newline = not text.endswith("\n")
    if sys.stdout.isatty():
        text = escape_unprintable(text.replace("\r\n", "\n"))
    # `color` stops Click from stripping escape sequences that are part of the data.
    click.echo(text, nl=needs_newline, color=True)


def print_error(error: CribError) -> None:
    if is_json_requested():
        click.echo(to_json(error.to_dict()))
    else:
        print_status(format_error(error))


def print_status(message: str) -> None:
    click.echo(escape_unprintable(message), err=True)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar if stderr is a terminal. The yielded function takes the completed and total counts."""
    # Rich is slow to import.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task_id = progress.add_task(label, total=None)
        yield lambda completed, total: progress.update(task_id, completed=completed, total=total)
