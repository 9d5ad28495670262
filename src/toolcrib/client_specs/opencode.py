"""OpenCode."""

from pathlib import Path

from toolcrib.client_specs.json_values import coerce_object
from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.client_specs.restrictions import (
    RuleSubject,
    ToolRestriction,
    convert_tool_rule,
    parse_decision,
    strip_server_prefix,
)
from toolcrib.client_specs.spec import STARTUP_TIMEOUT_SECONDS, ClientSpec, EntryKeys, EntryLocation
from toolcrib.json_types import JsonObject

_FILE_NAMES = ("opencode.json", "opencode.jsonc")
_TOOL_PREFIX_TEMPLATE = "{}_"


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    # OPENCODE_CONFIG and OPENCODE_CONFIG_DIR add files to the default files, and do not replace them.
    default_directory = resolver.resolve_config_home() / "opencode"
    directories = (default_directory, resolver.resolve_variable("OPENCODE_CONFIG_DIR", default_directory))
    user_files = [directory / name for directory in directories for name in _FILE_NAMES]
    user_files += [default_directory / "config.json", resolver.resolve_variable("OPENCODE_CONFIG", user_files[0])]
    return ClientPaths(
        user_files=tuple(dict.fromkeys(user_files)),
        project_files=(*_FILE_NAMES, *(f".opencode/{name}" for name in _FILE_NAMES)),
        user_settings=directories,
        project_settings=(".opencode",),
    )


def _list_rule_files(paths: ClientPaths, project: Path) -> list[Path]:
    return [*paths.user_files, *(project / name for name in paths.project_files)]


def _find_restrictions(settings: JsonObject, server: RuleSubject) -> list[ToolRestriction]:
    restrictions: list[ToolRestriction] = []
    rules = coerce_object(settings.get("tools")) | coerce_object(settings.get("permission"))
    for pattern, rule in rules.items():
        action = rule.get("*") if isinstance(rule, dict) else rule
        # The last matching rule wins, so allowing all of the server's tools cancels the earlier restrictions.
        if action in ("allow", True) and "*" in strip_server_prefix(pattern, _TOOL_PREFIX_TEMPLATE, server.name):
            restrictions.clear()
        if decision := parse_decision(action):
            restrictions += convert_tool_rule(decision, pattern, _TOOL_PREFIX_TEMPLATE, server.name)
    return restrictions


def _get_startup_options(location: EntryLocation) -> JsonObject:
    # The versions that nest the servers under `mcp.servers` have another format for timeouts.
    return {"timeout": STARTUP_TIMEOUT_SECONDS * 1000} if location.key_path[:-1] == ("mcp",) else {}


SPEC = ClientSpec(
    name="opencode",
    resolve_paths=_resolve_paths,
    relocating_variables=("XDG_CONFIG_HOME", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
    # Later versions nest the servers under `mcp.servers`.
    server_tables=(("mcp", "servers"), ("mcp",)),
    entry_keys=EntryKeys(environment=("environment",)),
    has_millisecond_timeout=True,
    list_rule_files=_list_rule_files,
    find_restrictions=_find_restrictions,
    partial_entry_table="mcp",
    entry_defaults={"type": "local"},
    get_startup_options=_get_startup_options,
    environment_key="environment",
    has_command_list=True,
    client_info_names=("opencode",),
    reply_format=ReplyFormat(is_text_only=True, max_bytes=50 << 10, max_lines=2000, strips_additional_properties=True),
)
