"""The HTTP client of a team's registry. It follows no redirect, so the token is sent to no other server."""

from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.http.tokens import hash_token
from toolcrib.items.layout import MAX_ITEM_BYTES
from toolcrib.registry.account import RegistryAccount
from toolcrib.registry.schemas import (
    MAX_QUERY_LENGTH,
    MEMBER_KEY_NAMESPACE,
    Failure,
    Listing,
    Match,
    Member,
    Package,
    Release,
    SignedRoster,
    Token,
)
from toolcrib.trust import sshsig

# The largest item as base64, with room for its file names.
_MAX_RESPONSE_BYTES = MAX_ITEM_BYTES * 3 // 2
_DEFAULT_TIMEOUT_SECONDS = 60
_INTERACTIVE_TIMEOUT_SECONDS = 5
_CONNECT_TIMEOUT_SECONDS = 3
_CONNECTION_HINT = (
    "check that it is running and that the URL is right; `toolcrib registry logout` goes back to the embedded one"
)


class TokenIdentity(msgspec.Struct, frozen=True):
    member: str
    access_level: str = msgspec.field(name="rights")


class RemoteRegistry:
    """Implements `Registry`, and the administration that only a server offers."""

    def __init__(self, account: RegistryAccount) -> None:
        self.url = account.url
        self.token = account.token
        self._client = httpx2.Client(
            base_url=account.url,
            headers={"Authorization": f"Bearer {account.token}"} if account.token else {},
            # A proxy would see a token that is sent without TLS.
            trust_env=account.url.startswith("https:"),
        )

    def describe_audience(self) -> str:
        return self.url

    def search_items(self, query: str, item_type: str | None, limit: int, model: str) -> list[Match]:
        # A lone surrogate cannot be encoded in a URL.
        query = truncate_text(query, MAX_QUERY_LENGTH).encode(errors="replace").decode()
        params = {"query": query, "item_type": item_type, "limit": limit, "model": model}
        return self._send_request(list[Match], "GET", "search", params=params, timeout=_INTERACTIVE_TIMEOUT_SECONDS)

    def get_listings(self, item_id: str) -> list[Listing]:
        return self._send_request(list[Listing], "GET", "items", item_id)

    def download_package(self, item_id: str, item_type: str, version: str, digest: str) -> Package:
        path = ("items", item_id, item_type, "versions", version)
        return self._send_request(Package, "GET", *path, params={"digest": digest})

    def publish_package(self, package: Package) -> Release:
        return self._send_request(Release, "POST", "items", body=package)

    def withdraw_versions(self, item_id: str, item_type: str, version: str | None) -> list[Release]:
        return self._send_request(list[Release], "DELETE", "items", item_id, item_type, params={"version": version})

    def block_version(self, item_id: str, item_type: str, version: str, reason: str) -> Release:
        path = ("items", item_id, item_type, "versions", version, "block")
        return self._send_request(Release, "PUT", *path, body={"reason": reason})

    def unblock_version(self, item_id: str, item_type: str, version: str) -> Release:
        return self._send_request(Release, "DELETE", "items", item_id, item_type, "versions", version, "block")

    def set_visibility(self, item_id: str, item_type: str, *, is_public: bool) -> Listing:
        path = ("items", item_id, item_type, "visibility")
        return self._send_request(Listing, "PUT", *path, body={"public": is_public})

    def add_owner(self, item_id: str, item_type: str, member: str, *, replace_owners: bool = False) -> Listing:
        path = ("items", item_id, item_type, "owners", member)
        return self._send_request(Listing, "PUT", *path, params={"sole": replace_owners})

    def remove_owner(self, item_id: str, item_type: str, member: str) -> Listing:
        return self._send_request(Listing, "DELETE", "items", item_id, item_type, "owners", member)

    def get_identity(self) -> TokenIdentity:
        return self._send_request(TokenIdentity, "GET", "me", timeout=_INTERACTIVE_TIMEOUT_SECONDS)

    def add_key(self, private_key: Ed25519PrivateKey) -> None:
        """Add the public half of `private_key` to the token's member, with a signature that proves its possession."""
        proof = sshsig.sign_message(private_key, MEMBER_KEY_NAMESPACE, hash_token(self.token).encode())
        self._send_request(object, "POST", "me", "keys", body={"proof": proof})

    def get_roster(self, timeout: float) -> SignedRoster:
        return self._send_request(SignedRoster, "GET", "roster", timeout=timeout)

    def list_members(self) -> list[Member]:
        return self._send_request(list[Member], "GET", "members")

    def add_member(self, name: str, *, is_admin: bool | None = None) -> None:
        self._send_request(object, "PUT", "members", name, params={"admin": is_admin})

    def remove_member(self, name: str) -> None:
        self._send_request(object, "DELETE", "members", name)

    def list_tokens(self) -> list[Token]:
        return self._send_request(list[Token], "GET", "tokens")

    def create_token(self, member: str | None, access_level: str, days: float) -> Token:
        body = {"member": member, "rights": access_level, "days": days}
        return self._send_request(Token, "POST", "tokens", body=body)

    def revoke_token(self, token_id: str) -> None:
        self._send_request(object, "DELETE", "tokens", token_id)

    def close(self) -> None:
        self._client.close()

    def _send_request[Result](
        self,
        result_type: type[Result],
        method: str,
        *path_segments: str,
        params: dict[str, Any] | None = None,
        body: object = None,
        timeout: float = _DEFAULT_TIMEOUT_SECONDS,
    ) -> Result:
        # Dots are escaped too, because the segment `..` would select another operation.
        path = "/".join(quote(segment, safe="", errors="replace").replace(".", "%2E") for segment in path_segments)
        try:
            with self._client.stream(
                method,
                f"v1/{path}",
                params={name: value for name, value in (params or {}).items() if value not in (None, "")},
                content=None if body is None else msgspec.json.encode(body),
                headers={} if body is None else {"Content-Type": "application/json"},
                timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SECONDS)),
            ) as response:
                return self._decode_response(response, result_type)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            message = f"the registry {self.url} cannot be reached ({str(error) or type(error).__name__})"
            raise CribError(ErrorCode.UNAVAILABLE, message, _CONNECTION_HINT) from error

    def _decode_response[Result](self, response: httpx2.Response, result_type: type[Result]) -> Result:
        content = self._read_content(response)
        try:
            if response.is_success:
                return msgspec.json.decode(content or b"null", type=result_type)
            failure = msgspec.json.decode(content, type=Failure)
        except (ValueError, RecursionError) as error:
            # A reverse proxy rejects a large request with its own page.
            is_too_large = response.status_code == HTTPStatus.CONTENT_TOO_LARGE
            code = ErrorCode.TOO_LARGE if is_too_large else ErrorCode.UNAVAILABLE
            message = f"{self.url} did not answer as a registry does (HTTP {response.status_code})"
            raise CribError(code, message, _CONNECTION_HINT) from error
        # A newer server may send a code that this version does not have.
        code = ErrorCode(failure.code) if failure.code in ErrorCode else ErrorCode.FAILED
        raise CribError(code, failure.error, failure.hint, **failure.details)

    def _read_content(self, response: httpx2.Response) -> bytearray:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _MAX_RESPONSE_BYTES:
                message = f"{self.url} sent over {_MAX_RESPONSE_BYTES // 2**20} MiB"
                raise CribError(ErrorCode.TOO_LARGE, message, _CONNECTION_HINT)
        return content
