"""Measures the size of tool definitions, to show how much of a model's context the four MCP tools save.

The dashboard compares the definitions of `search`, `load`, `execute` and `help` with those of every tool.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.execution.tool_listing import ToolLister
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import Caller, to_json
from toolcrib.toolbox.operations import OPERATIONS
from toolcrib.trust.decisions import RuleSettings
from toolcrib.trust.signers import SignerTrust

_MAX_WAIT_SECONDS = 0.3


class ListingSize(NamedTuple):
    tool_count: int
    byte_count: int


class ListingSizeMeter:
    """Measures the definitions of the tools in `lister`. That reads every tool, so it runs in the background."""

    def __init__(
        self, settings: Settings, catalog: ItemCatalog, resolver: ItemResolver, signers: SignerTrust, lister: ToolLister
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._resolver = resolver
        self._signers = signers
        self._lister = lister
        self._measurement: asyncio.Task[None] | None = None
        self._last_size: ListingSize | None = None
        # Everything on which `_last_size` depends, as it was before the measurement.
        self._last_inputs: object = None

    async def get_latest_size(self, caller: Caller) -> ListingSize | None:
        """Return the size of the lister's tools as last measured, or None. Measure again if it is out of date."""
        inputs = (
            self._catalog.generation,
            self._resolver.get_listing_version(),
            self._signers.list_trusted_signers(),
            self._settings.get_section("rules", RuleSettings),
        )
        is_measuring = self._measurement is not None and not self._measurement.done()
        if inputs != self._last_inputs and not is_measuring:
            self._measurement = asyncio.create_task(asyncio.to_thread(self._measure_tools, caller, inputs))
            # A slow measurement continues after the timeout, and a later call returns its result.
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._measurement), _MAX_WAIT_SECONDS)
        return self._last_size

    def _measure_tools(self, caller: Caller, inputs: object) -> None:
        self._last_size = _measure_definitions([tool.definition for tool in self._lister.list_tools(caller).values()])
        self._last_inputs = inputs


def measure_default_listing() -> ListingSize:
    """Return the size of the four MCP tools, which are all that the server lists by default."""
    return _measure_definitions([operation.get_definition() for operation in OPERATIONS.values()])


def _measure_definitions(definitions: Sequence[JsonObject]) -> ListingSize:
    return ListingSize(len(definitions), len(to_json(definitions).encode()))
