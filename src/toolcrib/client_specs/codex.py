"""Codex."""

from collections.abc import Iterator
from pathlib import Path

from toolcrib.client_specs.json_values import SettingsChange, append_missing_elements
from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.client_specs.spec import (
    STARTUP_TIMEOUT_SECONDS,
    ClientSpec,
    EntryKeys,
    EntryLocation,
    ForwardedVariables,
    build_entry_allow_rule,
)
from toolcrib.json_types import JsonObject


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    user_directory = resolver.resolve_variable("CODEX_HOME", resolver.home / ".codex")
    return ClientPaths(
        user_files=(user_directory / "config.toml",),
        project_files=(".codex/config.toml",),
        user_settings=(user_directory / "hooks.json", user_directory / "rules"),
        project_settings=(".codex/hooks.json", ".codex/rules"),
    )


def _list_rule_files(paths: ClientPaths, project: Path) -> list[Path]:
    return [*paths.user_files, *(project / name for name in paths.project_files)]


def _forward_variables(entry: JsonObject, variables: ForwardedVariables) -> Iterator[SettingsChange]:
    """Add `variables` to the `env_vars` of `entry`. Codex passes a server few others, and skips unset ones."""
    names = (name for group in variables for name in group)
    return append_missing_elements(("env_vars",), entry.get("env_vars"), names)


def _get_startup_options(location: EntryLocation) -> JsonObject:
    # By default Codex defers a server's tools behind its own search, and has the model call them from JavaScript,
    # where text arrives escaped and an image as base64.
    options = {"startup_timeout_sec": STARTUP_TIMEOUT_SECONDS, "omit_tools_from": ["deferred", "code_mode"]}
    # Codex waits only one second for a server that is not required. It does not start without a required one, so a
    # shared file must not require Toolcrib.
    return options if location.in_project else options | {"required": True}


SPEC = ClientSpec(
    name="codex",
    resolve_paths=_resolve_paths,
    relocating_variables=("CODEX_HOME",),
    server_tables=(("mcp_servers",),),
    entry_keys=EntryKeys(
        headers=("http_headers",),
        included_tools=("enabled_tools",),
        excluded_tools=("disabled_tools",),
        ignored=("required", r"startup_\w+", "supports_parallel_tool_calls", "oauth_resource"),
    ),
    list_rule_files=_list_rule_files,
    partial_entry_table="mcp_servers",
    get_startup_options=_get_startup_options,
    forward_variables=_forward_variables,
    inherited_variables=("HOME", "LOGNAME", "PATH", "SHELL", "USER", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ"),
    allow_rule=build_entry_allow_rule("default_tools_approval_mode", "approve"),
    client_info_names=("codex-mcp-client",),
    # The limit is 10,000 tokens, which Codex estimates at 4 bytes each.
    reply_format=ReplyFormat(is_text_only=True, max_bytes=40_000),
)
