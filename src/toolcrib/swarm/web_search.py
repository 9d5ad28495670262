"""Implements the tool `web_search` with the SearXNG server that the settings name."""

import httpx2
import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.settings import Settings
from toolcrib.swarm.config import get_swarm_settings
from toolcrib.toolbox.schema_summary import shorten_text

_TIMEOUT_SECONDS = 30
_MAX_RESULTS = 20
_MAX_SNIPPET_LENGTH = 500


class _SearxResult(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _SearxResponse(msgspec.Struct):
    results: list[_SearxResult]


class WebSearchClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def search_web(self, query: str, limit: int) -> JsonObject:
        pages = [
            {
                "title": result.title or "",
                "url": result.url,
                "snippet": shorten_text(result.content or "", _MAX_SNIPPET_LENGTH),
            }
            for result in await self._fetch_results(query)
            if result.url
        ]
        return {"results": pages[: max(1, min(limit, _MAX_RESULTS))]}

    async def _fetch_results(self, query: str) -> list[_SearxResult]:
        server_url = get_swarm_settings(self._settings).search_url
        hint = (
            f"the user sets [swarm] search_url in {self._settings.config_file} "
            "to a SearXNG server that allows the `json` format"
        )
        if not server_url:
            raise CribError(ErrorCode.NOT_CONFIGURED, "no search engine is configured", hint)
        endpoint = server_url.rstrip("/").removesuffix("/search") + "/search"
        try:
            async with httpx2.AsyncClient(timeout=_TIMEOUT_SECONDS, follow_redirects=True) as client:
                response = await client.get(endpoint, params={"q": query, "format": "json"})
            if response.is_error:
                raise CribError(ErrorCode.FAILED, f"the search engine responded with HTTP {response.status_code}", hint)
            return msgspec.json.decode(response.content, type=_SearxResponse).results
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.MsgspecError) as error:
            raise CribError(ErrorCode.FAILED, f"the search failed: {type(error).__name__}: {error}", hint) from error
