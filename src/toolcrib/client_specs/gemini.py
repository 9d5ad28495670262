"""Gemini CLI."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from toolcrib.client_specs.json_values import SettingsChange, coerce_list, coerce_object
from toolcrib.client_specs.paths import ClientPaths, PathResolver
from toolcrib.client_specs.reply_format import ReplyFormat
from toolcrib.client_specs.restrictions import (
    SERVER_DISABLED,
    RuleDecision,
    RuleSubject,
    ToolRestriction,
    convert_tool_rule,
    parse_decision,
)
from toolcrib.client_specs.spec import ClientSpec, EntryKeys, ForwardedVariables, build_entry_allow_rule
from toolcrib.json_types import JsonObject

_TOOL_PREFIX_TEMPLATE = "mcp_{}_"
# Gemini omits a variable whose name has one of these words, or whose value is a URL with a password.
_REDACTED_NAME_REGEX = r"(?i)token|secret|passw|key|auth|cred|private|cert"


def _resolve_paths(resolver: PathResolver) -> ClientPaths:
    user_directory = resolver.resolve_variable("GEMINI_CLI_HOME", resolver.home) / ".gemini"
    system_directory = Path("/Library/Application Support/GeminiCli" if resolver.is_macos else "/etc/gemini-cli")
    enablement_file = user_directory / "mcp-server-enablement.json"
    return ClientPaths(
        user_files=(user_directory / "settings.json",),
        project_files=(".gemini/settings.json",),
        user_settings=(
            user_directory / "policies",
            user_directory / "extensions",
            enablement_file,
            resolver.resolve_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system_directory / "settings.json"),
            resolver.resolve_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", system_directory / "system-defaults.json"),
        ),
        project_settings=(".gemini/policies",),
        overrides_file=enablement_file,
    )


def _convert_string(text: str) -> str:
    """Convert `$NAME` to `${NAME}`. Gemini leaves an unset variable as text, so the password `pa$word` is kept."""

    def add_braces(match: re.Match[str]) -> str:
        name = match[1]
        return f"${{{name}}}" if name.isupper() or name in os.environ else match[0]

    return re.sub(r"\$([A-Za-z_]\w*)", add_braces, text)


def _list_rule_files(paths: ClientPaths, project: Path) -> list[Path]:
    policy_files = sorted(paths.user_files[0].parent.glob("policies/*.toml"))
    return [*paths.user_files, *(project / name for name in paths.project_files), *policy_files]


def _find_restrictions(settings: JsonObject, server: RuleSubject) -> Iterator[ToolRestriction]:
    if _is_disabled(coerce_object(settings.get("mcp")), server.name):
        yield SERVER_DISABLED
    for tool_name in coerce_list(coerce_object(settings.get("tools")).get("exclude")):
        yield from convert_tool_rule(RuleDecision.DENY, str(tool_name), _TOOL_PREFIX_TEMPLATE, server.name)
    for rule in map(coerce_object, coerce_list(settings.get("rule"))):
        if decision := parse_decision(rule.get("decision")):
            prefix = _TOOL_PREFIX_TEMPLATE.format(rule["mcpName"]) if "mcpName" in rule else ""
            for tool_name in coerce_list(rule.get("toolName", "*")):
                yield from convert_tool_rule(decision, f"{prefix}{tool_name}", _TOOL_PREFIX_TEMPLATE, server.name)


def _is_disabled(mcp_options: JsonObject, server_name: str) -> bool:
    name = server_name.lower().strip()
    allowed_names = [str(allowed).lower() for allowed in coerce_list(mcp_options.get("allowed"))]
    excluded_names = [str(excluded).lower() for excluded in coerce_list(mcp_options.get("excluded"))]
    return name in excluded_names or (bool(allowed_names) and name not in allowed_names)


def _forward_variables(entry: JsonObject, variables: ForwardedVariables) -> Iterator[SettingsChange]:
    """Add variables to the `env` of `entry`. Otherwise Gemini omits those that look like secrets."""
    # A listed variable that is later unset does not stay unset, so one that Gemini passes anyway is not listed.
    redacted_names = [
        name for name in variables.own_variables if re.search(_REDACTED_NAME_REGEX, name) or "@" in os.environ[name]
    ]
    for name in dict.fromkeys([*variables.server_variables, *redacted_names]):
        if name not in coerce_object(entry.get("env")):
            yield SettingsChange(("env", name), f"${name}")


SPEC = ClientSpec(
    name="gemini",
    resolve_paths=_resolve_paths,
    relocating_variables=("GEMINI_CLI_HOME", "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
    option_tables=(("mcp",),),
    entry_keys=EntryKeys(
        url=("httpUrl", "url"), included_tools=("includeTools",), excluded_tools=("excludeTools",), ignored=("trust",)
    ),
    has_millisecond_timeout=True,
    convert_string=_convert_string,
    list_rule_files=_list_rule_files,
    find_restrictions=_find_restrictions,
    has_unambiguous_rules=True,
    forward_variables=_forward_variables,
    allow_rule=build_entry_allow_rule("trust", True),
    client_info_names=("gemini-cli-mcp-client",),
    reply_format=ReplyFormat(is_text_only=True, requires_structured_content=True, max_bytes=40_000),
)
