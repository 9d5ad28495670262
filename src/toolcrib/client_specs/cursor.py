"""Cursor."""

from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.spec import ClientSpec


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    return ClientPaths(
        user_files=(resolver.home / ".cursor/mcp.json",),
        project_files=(".cursor/mcp.json",),
        user_settings=(resolver.home / ".cursor/hooks.json",),
        project_settings=(".cursor/hooks.json",),
    )


SPEC = ClientSpec(name="cursor", resolve_paths=_resolve_paths, project_placeholder="${workspaceFolder}")
