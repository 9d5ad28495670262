"""Claude Desktop."""

from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.spec import ClientSpec


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    return ClientPaths(user_files=(resolver.resolve_application_data() / "Claude/claude_desktop_config.json",))


SPEC = ClientSpec(
    name="claude-desktop",
    resolve_paths=_resolve_paths,
    relocating_variables=("XDG_CONFIG_HOME",),
    is_desktop_app=True,
)
