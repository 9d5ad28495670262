"""Decides whether a client's server entry may become an item, and whether an existing item is equivalent to it."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.client_specs.json_values import coerce_object
from toolcrib.client_specs.restrictions import SERVER_DISABLED, RuleDecision
from toolcrib.clients.entries import ServerEntry
from toolcrib.clients.entry_conversion import convert_entry
from toolcrib.clients.entry_keys import find_unsupported_key
from toolcrib.clients.reimport import match_existing_config
from toolcrib.clients.secret_extraction import SECRET_VARIABLE_PREFIX, ExtractedConfig, extract_config_values
from toolcrib.errors import CribError
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.secrets.store import SecretStore
from toolcrib.settings import Settings
from toolcrib.trust.decisions import RuleSettings
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

# A project tag is a hash of the project in a variable's name: `P1A2B3C4D` in `MCP_GITHUB_P1A2B3C4D_TOKEN`.
_PROJECT_TAG = re.compile(r"_(P[0-9A-F]{8})_")
# Matches `${MCP_GITHUB_TOKEN}`, and captures the name.
_SECRET_VARIABLE = re.compile(rf"\$\{{({SECRET_VARIABLE_PREFIX}\w+)\}}")


class EntryMatcher:
    def __init__(
        self,
        settings: Settings,
        project: Path,
        project_key: str,
        resolver: ItemResolver,
        signers: SignerTrust,
        secrets: SecretStore,
    ) -> None:
        self._settings = settings
        self._project = project
        self._project_tag = f"P{zlib.crc32(ascii(project_key).encode()):08X}"
        self._resolver = resolver
        self._signers = signers
        self._secrets = secrets

    def list_candidate_ids(self, entry: ServerEntry) -> list[str]:
        """Return the ids that the item for `entry` may have. Two clients may use one name for different servers."""
        candidate_ids = (entry.item_id, f"{entry.item_id}-{entry.client.name}")
        return [item_id for item_id in candidate_ids if not self._resolver.is_reserved_id(item_id)]

    def find_imported_item(self, entry: ServerEntry) -> Item | None:
        """Return the verified item that is equivalent to `entry` and has all its restrictions, if there is one."""
        for item_id in self.list_candidate_ids(entry):
            with suppress(CribError, ValueError):
                item = self._resolver.resolve_item(item_id, "tool", entry.space)
                is_equivalent = self.match_item(entry, item, allow_rotation=False) is not None
                if is_equivalent and not self.find_skip_reason(entry, item_id):
                    return item
        return None

    def match_item(self, entry: ServerEntry, item: Item, *, allow_rotation: bool) -> dict[str, str] | None:
        """Return the values of the variables of `item` according to `entry`.

        Return None if `item` is another server or is not verified. With `allow_rotation`, a secret in `entry` may
        differ from the stored one. Raise `ValueError` if `entry` is invalid.
        """
        config = convert_entry(entry, self._project)
        if self._signers.get_item_status(item) != TrustStatus.VERIFIED:
            return None
        replaceable_names = _SECRET_VARIABLE.findall(str(item.config)) if allow_rotation else []
        server_name = self._qualify_server_name(item.id, entry.space, item.config)
        imported = extract_config_values(config, server_name, self._secrets, replaceable_names)
        return match_existing_config(item.config, imported, self._secrets, allow_rotation=allow_rotation)

    def build_new_config(self, entry: ServerEntry, item_id: str) -> ExtractedConfig:
        """Return the `config` of a new item for `entry`, and the values to store. Raise `ValueError` if invalid."""
        server_name = self._qualify_server_name(item_id, entry.space, {})
        return extract_config_values(convert_entry(entry, self._project), server_name, self._secrets)

    def find_skip_reason(self, entry: ServerEntry, item_id: str) -> str | None:
        """Return the reason why the server could do more as the item `item_id` than in its client, if there is one."""
        if SERVER_DISABLED in entry.restrictions:
            return "it is disabled in its client"
        if (key := find_unsupported_key(coerce_object(entry.value))) is not None:
            return f"Toolcrib does not support its `{key}`; if you do not need that key, remove it and import again"
        if missing_rules := self._find_missing_rules(entry, item_id):
            lines = " and ".join(f"`{decision} = {patterns}`" for decision, patterns in missing_rules.items())
            return f"its client restricts its tools; add {lines} to [rules] in config.toml and import again"
        return None

    def _find_missing_rules(self, entry: ServerEntry, item_id: str) -> dict[RuleDecision, list[str]]:
        """Return the patterns that the user's `[rules]` need in order to enforce the restrictions of `entry`."""
        rules = self._settings.get_section("rules", RuleSettings)
        missing_rules: dict[RuleDecision, list[str]] = {}
        for restriction in entry.restrictions:
            pattern = f"{item_id}.{restriction.tool_pattern}"
            if restriction.is_exclusion or rules.find_deny_pattern([pattern]):
                continue
            is_ask_rule = restriction.decision == RuleDecision.ASK
            if is_ask_rule and rules.requires_confirmation([pattern], is_destructive=False):
                continue
            missing_rules.setdefault(restriction.decision, []).append(pattern)
        return missing_rules

    def _qualify_server_name(self, item_id: str, space: str, existing_config: JsonObject) -> str:
        """Return the server's part of its variable names.

        In the project space it includes the project tag, so that changing a secret in one project affects no other.
        """
        if space != "project":
            return item_id
        existing_tag = _PROJECT_TAG.search(str(existing_config))
        return f"{item_id} {existing_tag[1] if existing_tag else self._project_tag}"
