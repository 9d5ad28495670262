"""Claude Code."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolcrib.client_specs.json_values import (
    KeyPath,
    SettingsChange,
    append_missing_elements,
    coerce_list,
    coerce_object,
    get_nested_value,
)
from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.client_specs.restrictions import (
    SERVER_DISABLED,
    RuleDecision,
    RuleSubject,
    ToolRestriction,
    convert_tool_rule,
    format_tool_prefix,
)
from toolcrib.client_specs.spec import AllowRule, ClientSpec, EntryKeys
from toolcrib.json_types import JsonObject

_TOOL_PREFIX_TEMPLATE = "mcp__{}__"


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    user_directory = resolver.resolve_variable("CLAUDE_CONFIG_DIR", resolver.home / ".claude")
    system_directory = Path("/Library/Application Support/ClaudeCode" if resolver.is_macos else "/etc/claude-code")
    return ClientPaths(
        user_files=(resolver.resolve_variable("CLAUDE_CONFIG_DIR", resolver.home) / ".claude.json",),
        project_files=(".mcp.json",),
        user_settings=(user_directory / "settings.json", system_directory / "managed-settings.json"),
        project_settings=(".claude/settings.json", ".claude/settings.local.json"),
    )


def _list_rule_files(paths: ClientPaths, project: Path) -> list[Path]:
    return [*paths.user_files, *paths.user_settings, *(project / name for name in paths.project_settings)]


def _find_restrictions(settings: JsonObject, server: RuleSubject) -> Iterator[ToolRestriction]:
    if _is_disabled(settings, server):
        yield SERVER_DISABLED
    for decision in RuleDecision:
        for rule in coerce_list(coerce_object(settings.get("permissions")).get(decision)):
            # A rule may end with a condition on the arguments, as in `Bash(git *)`. Only its tool name is used.
            tool_pattern, _, _ = str(rule).partition("(")
            yield from convert_tool_rule(decision, tool_pattern, _TOOL_PREFIX_TEMPLATE, server.name)


def _is_disabled(settings: JsonObject, server: RuleSubject) -> bool:
    project_settings = coerce_object(coerce_object(settings.get("projects")).get(str(server.project)))
    for section in (settings, project_settings):
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            if server.name in coerce_list(section.get(key)):
                return True
    allowlist = settings.get("allowedMcpServers")
    if allowlist is not None and not _matches_any_selector(allowlist, server):
        return True
    return _matches_any_selector(settings.get("deniedMcpServers"), server)


def _matches_any_selector(selectors: Any, server: RuleSubject) -> bool:
    """Return True if one of `selectors`, such as `{"serverName": "github"}`, identifies `server`."""
    command_line = [server.entry.get("command"), *coerce_list(server.entry.get("args"))]
    return any(
        selector.get("serverName") == server.name
        or selector.get("serverCommand") == command_line
        or ("url" in server.entry and fnmatchcase(str(server.entry["url"]), str(selector.get("serverUrl"))))
        for selector in map(coerce_object, coerce_list(selectors))
    )


def _list_allow_changes(
    settings: JsonObject, entry_path: KeyPath, tool_names: Sequence[str]
) -> Iterator[SettingsChange]:
    prefix = format_tool_prefix(_TOOL_PREFIX_TEMPLATE, entry_path[-1])
    key_path = ("permissions", "allow")
    rules = [prefix + name for name in tool_names]
    return append_missing_elements(key_path, get_nested_value(settings, key_path), rules)


SPEC = ClientSpec(
    name="claude-code",
    resolve_paths=_resolve_paths,
    relocating_variables=("CLAUDE_CONFIG_DIR",),
    list_project_tables=lambda project: [("projects", str(project), "mcpServers")],
    entry_keys=EntryKeys(ignored=("alwaysLoad",)),
    has_millisecond_timeout=True,
    list_rule_files=_list_rule_files,
    find_restrictions=_find_restrictions,
    has_unambiguous_rules=True,
    entry_defaults={"type": "stdio"},
    # Without this key, the first turn does not wait for the server. An entry has no start-up timeout of its own.
    get_startup_options=lambda location: {"alwaysLoad": True},
    allow_rule=AllowRule(_list_allow_changes, get_file=lambda paths: paths.user_settings[0]),
    client_info_names=("claude-code",),
    reply_format=ReplyFormat(
        is_text_only=True,
        # The limit is 25,000 tokens, and dense data has 1.6 bytes per token.
        max_bytes=40_000,
        max_error_bytes=10_000,
        operation_metadata={"anthropic/alwaysLoad": True},
    ),
)
