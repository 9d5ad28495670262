"""Windsurf."""

from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.spec import ClientSpec, EntryKeys


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    user_directory = resolver.home / ".codeium/windsurf"
    return ClientPaths(user_files=(user_directory / "mcp_config.json",), user_settings=(user_directory / "hooks.json",))


SPEC = ClientSpec(
    name="windsurf",
    resolve_paths=_resolve_paths,
    entry_keys=EntryKeys(url=("serverUrl",), excluded_tools=("disabledTools",)),
    is_desktop_app=True,
)
