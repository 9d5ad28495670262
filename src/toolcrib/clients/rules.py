"""Collects the restrictions that a client's settings put on a server."""

from collections.abc import Iterator
from pathlib import Path

from toolcrib.client_specs.json_values import coerce_list, coerce_object
from toolcrib.client_specs.registry import list_client_specs
from toolcrib.client_specs.restrictions import SERVER_DISABLED, RuleDecision, RuleSubject, ToolRestriction
from toolcrib.client_specs.spec import ClientSpec
from toolcrib.clients.entry_keys import EXCLUDED_TOOLS_KEYS
from toolcrib.clients.settings_file import SettingsFile
from toolcrib.json_types import JsonObject

_APPROVAL_MODES_WITHOUT_PROMPT = (None, "auto", "approve")


class ClientRules:
    """The rules in `settings_file`, and in the other files that `client` reads for the user and for `project`."""

    def __init__(self, client: ClientSpec, project: Path, settings_file: SettingsFile) -> None:
        paths = client.get_paths()
        other_files = [path for path in client.list_rule_files(paths, project) if path != settings_file.path]
        self._all_settings = [*(SettingsFile(path).data for path in other_files), settings_file.data]
        self._overrides = SettingsFile(paths.overrides_file).data if paths.overrides_file else {}
        self._rule_formats = [spec for spec in list_client_specs() if spec.has_unambiguous_rules or spec is client]
        self._project = project

    def list_restrictions(self, server_name: str, entry: JsonObject) -> list[ToolRestriction]:
        override = coerce_object(self._overrides.get(server_name.lower().strip()))
        restrictions = [*_find_entry_restrictions(entry), *_find_entry_restrictions(override)]
        server = RuleSubject(server_name, entry, self._project)
        for settings in self._all_settings:
            for spec in self._rule_formats:
                restrictions += spec.find_restrictions(settings, server)
            restrictions += _find_entry_restrictions(_get_partial_entry(settings, server_name))
        return list(dict.fromkeys(restrictions))


def _find_entry_restrictions(entry: JsonObject) -> Iterator[ToolRestriction]:
    if entry.get("disabled") or entry.get("enabled") is False:
        yield SERVER_DISABLED
    for key in EXCLUDED_TOOLS_KEYS:
        for tool_name in coerce_list(entry.get(key)):
            yield ToolRestriction(RuleDecision.DENY, str(tool_name))
    tool_options = coerce_object(entry.get("tools"))
    approval_modes = {name: coerce_object(options).get("approval_mode") for name, options in tool_options.items()}
    approval_modes["*"] = entry.get("default_tools_approval_mode")
    for tool_pattern, mode in approval_modes.items():
        if mode not in _APPROVAL_MODES_WITHOUT_PROMPT:
            yield ToolRestriction(RuleDecision.ASK, tool_pattern)


def _get_partial_entry(settings: JsonObject, server_name: str) -> JsonObject:
    """Return the keys that `settings` add to a server that another file defines."""
    for spec in list_client_specs():
        if spec.partial_entry_table and (servers := settings.get(spec.partial_entry_table)):
            entry = coerce_object(coerce_object(servers).get(server_name))
            return {} if "command" in entry or "url" in entry else entry
    return {}
