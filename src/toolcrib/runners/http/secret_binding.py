"""Binds an imported API's secrets to its origins.

A description decides where requests go, so it must not also decide which of the user's secrets go there.
"""

import hashlib
from collections.abc import Iterable
from urllib.parse import urlsplit

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item
from toolcrib.items.tool_types.api_templates import list_secret_names
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.hosts import format_url_host_grant

# Long enough that searching for a host with the same hash as another is impractical.
_ORIGIN_HASH_LENGTH = 16


def bind_secret_to_origins(auth: JsonObject, urls: Iterable[str]) -> JsonObject:
    """Return `auth` with a hash of the origins of `urls` appended to its secret's name.

    A description therefore cannot choose the name of a secret that the user has set for other origins.
    """
    origins = " ".join(sorted({_get_origin(url) for url in urls}))
    origin_hash = hashlib.sha256(origins.encode()).hexdigest()[:_ORIGIN_HASH_LENGTH]
    return auth | {"secret": f"{auth['secret']}_{origin_hash.upper()}"}


def require_known_origins(api: Item, urls: Iterable[str]) -> None:
    """Raise `denied` if `api` has secrets and `urls` add an origin, because importing again keeps the secrets."""
    base_url = api.config["base_url"]
    hosts = (format_url_host_grant(base_url), *api.permissions.get("network", ()))
    known_origins = {f"{scheme}://{host}" for host in hosts for scheme in ("https", urlsplit(base_url).scheme)}
    secret_names = list_secret_names(api.config)
    if secret_names and (new_origins := sorted({_get_origin(url) for url in urls} - known_origins)):
        message = f"the description would send {api.id}'s secret {secret_names[0]} to a new origin, {new_origins[0]}"
        hint = (
            f"if you trust it, list the host under `permissions.network`, run `toolcrib update {api.id}` and import "
            "again; or import it under another id, with `--name`"
        )
        raise CribError(ErrorCode.DENIED, message, hint)


def _get_origin(url: str) -> str:
    return f"{urlsplit(url).scheme}://{format_url_host_grant(url)}"
