"""The `toolcrib` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
from inspect import cleandoc
from pkgutil import resolve_name

import click

from toolcrib.version import VERSION

# Imports allocate many objects and little garbage, so collection is deferred. At exit it is skipped altogether.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

COMMANDS = {
    "serve": ("serve:serve", "Run the MCP server."),
    "search": ("items:search", "Find items by meaning or keyword."),
    "show": ("items:show", "Print an item, or one of its files."),
    "run": ("run:run", "Run a tool or a directive."),
    "create": ("editing:create", "Write, check and sign a new item."),
    "update": ("editing:update", "Change an item, or sign a hand edit."),
    "delete": ("editing:delete", "Delete an item."),
    "restore": ("editing:restore", "Bring back an overwritten or deleted item."),
    "approve": ("approvals:approve", "Grant, list or revoke permissions."),
    "trust": ("approvals:trust", "Trust another signer, or show your own key."),
    "check": ("health:check", "Verify items and run their examples."),
    "publish": ("sharing:publish", "Publish an item to the registry."),
    "install": ("sharing:install", "Install from the registry, a directory or a git URL."),
    "sync": ("sharing:sync", "Make the project match its lock file."),
    "registry": ("registry:registry", "Serve, join or administer a team's registry."),
    "import": ("importing:import_", "Bring in your MCP servers, or an OpenAPI description."),
    "connect": ("importing:connect", "Add Toolcrib to a client's settings."),
    "login": ("login:login", "Sign in to an upstream MCP server."),
    "token": ("tokens:token", "Make and revoke tokens for `serve --http`."),
    "project": ("projects:project", "Reattach a project's state after a restore or a copy."),
    "task": ("tasks:task", "Post and follow the swarm's tasks."),
    "worker": ("tasks:worker", "Carry out the swarm's tasks."),
    "ui": ("ui:ui", "Open the dashboard."),
    "index": ("items:index", "Wait until every item is embedded."),
    "log": ("health:log", "Show recent runs."),
    "doctor": ("health:doctor", "Report on the sandbox, the model and broken items."),
    "help": ("items:help_", "Print a help topic, or a tool's usage."),
    "demo": ("demo:demo", "Walk through a tool's life in a temporary project."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = resolve_name(f"toolcrib.cli.{COMMANDS[cmd_name][0]}")
        if command.short_help is None:
            # The summary stands once, in the table, and a command's docstring continues it.
            command.short_help = COMMANDS[cmd_name][1]
            command.help = f"{command.short_help}\n\n{cleandoc(command.help or '')}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="toolcrib")
@click.option("--project", metavar="DIR", help="The project. Default: the nearest directory upward with .ai/ or .git.")
@click.option("--json", "as_json", is_flag=True, help="Print the same object as MCP gives.")
def main(project: str | None, as_json: bool) -> None:
    """Find, write, safely run and share tools for AI agents."""
