"""Visual Studio Code."""

import re

from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.client_specs.spec import ClientSpec, EntryKeys


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    user_directory = resolver.resolve_application_data() / "Code/User"
    return ClientPaths(
        user_files=(user_directory / "mcp.json",),
        project_files=(".vscode/mcp.json",),
        user_settings=(user_directory / "settings.json", user_directory / "profiles"),
    )


def _convert_argument(argument: str) -> str:
    """Replace a leading `~`, which VS Code expands, with `${HOME}`."""
    return re.sub(r"^~(?=/|$)", "${HOME}", argument)


def _convert_environment(environment: dict[str, str]) -> dict[str, str]:
    """Prefix the entry's PATH with the inherited PATH. VS Code appends to that variable; other clients replace it."""
    if "PATH" not in environment:
        return environment
    return environment | {"PATH": f"${{PATH}}:{environment['PATH']}"}


SPEC = ClientSpec(
    name="vscode",
    resolve_paths=_resolve_paths,
    relocating_variables=("XDG_CONFIG_HOME",),
    server_tables=(("servers",),),
    entry_keys=EntryKeys(ignored=("gallery", "dev")),
    convert_argument=_convert_argument,
    convert_environment=_convert_environment,
    entry_defaults={"type": "stdio"},
    user_scope_warning="VS Code starts it in your home directory; for a project's tools, use `--scope project` there",
    client_info_names=("Visual Studio Code", "Visual Studio Code - Insiders"),
    reply_format=ReplyFormat(is_text_only=True),
)
