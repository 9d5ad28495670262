"""Loads an OpenAPI description from a file or a URL."""

import asyncio
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.http.openapi_converter import find_server_url, slugify
from toolcrib.runners.http.openapi_document import MAX_DOCUMENT_BYTES, DocumentNode, parse_document, read_document_file

_DOWNLOAD_TIMEOUT_SECONDS = 60


class LoadedDocument(NamedTuple):
    root: DocumentNode
    # The file name or the URL without credentials and query, which is safe to commit.
    name: str
    # The URL that relative servers are resolved against. It is empty for a file.
    url: str

    def derive_item_id(self) -> str:
        """Return an id made from the description's title, or else from its name."""
        title = self.root.get_child("info").get_child("title").data or ""
        return slugify(str(title)).lower() or slugify(Path(self.name).stem)

    def find_base_url(self) -> str:
        """Return the base URL that the description states, or an empty string if it has no usable one."""
        try:
            if server_url := find_server_url(self.root, self.url):
                return server_url
            if self.root.get_child("servers").data:
                return ""
            # OpenAPI's default server is the root of the description's own origin.
            return urljoin(self.url, "/").rstrip("/")
        except ValueError:
            return ""


async def load_document(source: str) -> LoadedDocument:
    if re.match(r"(?i)https?://", source):
        data, url = await _download_document(source)
        return LoadedDocument(await asyncio.to_thread(parse_document, data, url, None), url, url)
    path = Path(source).expanduser().resolve()
    root = await asyncio.to_thread(parse_document, read_document_file(path), path.name, path)
    return LoadedDocument(root, path.name, "")


async def _download_document(url: str) -> tuple[bytes, str]:
    """Return the content and the final URL, without its credentials, query and fragment."""
    # The HTTP client is slow to import, and a file does not need it.
    import httpx2

    from toolcrib.runners.http.transport import read_limited_response

    try:
        async with (
            asyncio.timeout(_DOWNLOAD_TIMEOUT_SECONDS),
            httpx2.AsyncClient(follow_redirects=True, timeout=None) as client,
            client.stream("GET", url) as stream,
        ):
            if stream.is_success:
                response = await read_limited_response(stream, stream.request, MAX_DOCUMENT_BYTES)
                return response.content, str(response.url.copy_with(userinfo=b"", query=None, fragment=None))
            cause = f"it answered {stream.status_code} {stream.reason_phrase}"
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        cause = str(error) or "no response"
    # `https://user:password@host/path?key=1` becomes `https://host/path`.
    redacted_url = re.sub(r"(?<=//)[^/]*@|\?.*", "", url)
    hint = "check the URL, or download the file and import that"
    raise CribError(ErrorCode.FAILED, f"cannot fetch {redacted_url}: {cause}", hint)
