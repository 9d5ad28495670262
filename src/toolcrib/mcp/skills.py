"""Serves directives through the MCP skills extension. The SDK's part of it is imported on first use."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item, ItemLocation
from toolcrib.json_types import JsonObject
from toolcrib.mcp.replies import build_resource_result
from toolcrib.toolbox.calls import Caller, ClientCallbacks
from toolcrib.toolbox.providers import PromptResourceProvider
from toolcrib.trust.signers import SignerTrust

if TYPE_CHECKING:
    from mcp.extensions.skills.catalog import SkillCatalog

SKILLS_EXTENSION = "io.modelcontextprotocol/skills"
_URI_PREFIX = "skill://"
# The limits of the Agent Skills format.
_MAX_NAME_LENGTH = 64
_MAX_DESCRIPTION_LENGTH = 1024


class SkillProvider(PromptResourceProvider):
    """Serves each directive as a skill. Nothing is cached, so each result reflects the current files."""

    def __init__(self, catalog: ItemCatalog, signers: SignerTrust) -> None:
        self._catalog = catalog
        self._signers = signers

    def locate_skills(self, caller: Caller) -> dict[str, ItemLocation]:
        """Return the directives that `caller` may see, except built-in ones, by skill name.

        Several ids can have one skill name, as `a_b` and `a-b` do. The id that equals the name wins.
        """
        item_ids = {
            location.id
            for location in self._catalog.list_locations(item_type="directive")
            if caller.can_see_item("directive", location.id)
        }
        locations_by_name: dict[str, ItemLocation] = {}
        for item_id in sorted(item_ids, key=_get_sort_key):
            with suppress(CribError):
                location = self._catalog.locate_item(item_id, "directive")
                if location and location.space != "builtin":
                    locations_by_name.setdefault(_get_skill_name(item_id), location)
        return locations_by_name

    def describe_skills(self, locations: list[ItemLocation]) -> list[JsonObject]:
        return [
            skill.model_dump(exclude={"meta"})
            for location in locations
            if (skill_catalog := self._load_skill(location))
            for skill in skill_catalog.skills.values()
        ]

    def describe_skill(self, uri: str, caller: Caller) -> JsonObject:
        skill_catalog = self._load_skill_by_uri(uri, caller)
        if not skill_catalog or uri not in skill_catalog.skills:
            raise _build_not_found_error("skill", uri)
        return skill_catalog.skills[uri].model_dump(exclude={"meta"})

    def list_directory(self, uri: str, caller: Caller) -> list[JsonObject]:
        skill_catalog = self._load_skill_by_uri(uri, caller)
        if not skill_catalog or uri not in skill_catalog.directories:
            raise _build_not_found_error("directory", uri)
        return [resource.model_dump(by_alias=True, exclude_none=True) for resource in skill_catalog.directories[uri]]

    async def read_resource(self, uri: str, caller: Caller, callbacks: ClientCallbacks) -> JsonObject | None:
        skill_catalog = self._load_skill_by_uri(uri, caller)
        if not skill_catalog or uri not in skill_catalog.resources:
            return None
        content = skill_catalog.files[unquote(uri.removeprefix(_URI_PREFIX))]
        data = content.encode() if isinstance(content, str) else content
        return build_resource_result(uri, data, skill_catalog.resources[uri].mime_type)

    def _load_skill_by_uri(self, uri: str, caller: Caller) -> SkillCatalog | None:
        if not uri.startswith(_URI_PREFIX):
            return None
        skill_name = uri.removeprefix(_URI_PREFIX).partition("/")[0]
        location = self.locate_skills(caller).get(skill_name)
        return self._load_skill(location) if location else None

    def _load_skill(self, location: ItemLocation) -> SkillCatalog | None:
        """Return the SDK's catalog of one skill, or None if the directive is invalid or blocked."""
        try:
            item = self._catalog.read_item(location)
            self._signers.require_unblocked(item)
            return _build_skill_catalog(item)
        except (CribError, ValueError) as error:
            logging.getLogger("toolcrib").warning("%s is not served as a skill: %s", location.path, error)
            return None


def _build_skill_catalog(item: Item) -> SkillCatalog:
    """Use the files unchanged if they meet the extension's strict rules, and otherwise generate front matter."""
    from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition

    name = _get_skill_name(item.id)
    supporting_files = dict(item.bundle.files)
    main_file = supporting_files.pop(item.bundle.main_file)
    with suppress(ValueError):
        files = supporting_files | {"SKILL.md": main_file}
        return SkillCatalog({f"{name}/{path}": data for path, data in files.items()})
    description = truncate_text(item.description, _MAX_DESCRIPTION_LENGTH)
    return SkillCatalog(
        SkillDefinition(name=name, description=description, instructions=item.body, files=supporting_files)
    )


def _get_skill_name(item_id: str) -> str:
    """Return `item_id` in the form that the extension requires: `Code_Review` becomes `code-review`."""
    words = item_id.lower().replace("_", " ").replace("-", " ").split()
    return truncate_text("-".join(words), _MAX_NAME_LENGTH).rstrip("-")


def _get_sort_key(item_id: str) -> tuple[str, bool, str]:
    skill_name = _get_skill_name(item_id)
    return skill_name, item_id != skill_name, item_id


def _build_not_found_error(noun: str, uri: str) -> CribError:
    return CribError(ErrorCode.NOT_FOUND, f"there is no {noun} {truncate_text(uri)}", "list the skills", uri=uri)
