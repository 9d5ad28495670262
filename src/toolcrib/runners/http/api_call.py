"""Performs one call of an `api` tool, and converts the response to a reply or an error."""

import asyncio
import mimetypes
import tempfile
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import httpx2
import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.runner import AuthorizedTool
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.items.tool_types.api_auth import parse_credentials
from toolcrib.items.tool_types.api_templates import list_secret_names
from toolcrib.json_types import JsonObject
from toolcrib.runners.http.media_types import parse_media_type
from toolcrib.runners.http.request import build_request, format_basic_secret_name
from toolcrib.runners.http.transport import AllowlistTransport, parse_retry_after
from toolcrib.runners.script.config import RunSettings
from toolcrib.secrets.config_credentials import find_config_credentials
from toolcrib.secrets.masking import mask_secrets
from toolcrib.secrets.patterns import Credential
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Reply

_DEFAULT_TIMEOUT_SECONDS = 60
_DEFAULT_RETRIES = 2
_MAX_ERROR_EXCERPT_LENGTH = 1500


async def call_api(
    transport: AllowlistTransport, settings: Settings, tool: AuthorizedTool, context: CallContext
) -> Reply:
    item = tool.item
    try:
        request = build_request(item, context.arguments, context.secrets)
    except (httpx2.InvalidURL, UnicodeError) as error:
        message = f"{item.id} cannot send these arguments: {error}"
        raise CribError(ErrorCode.INVALID, message, "shorten or correct them") from error
    _mark_credentials(item, request, context.secrets)
    response = await _send_request(transport, settings.get_section("run", RunSettings), tool, request)
    if not response.is_success and response.status_code != HTTPStatus.NOT_MODIFIED:
        raise _build_status_error(item, response, context.secrets)
    return _build_reply(response, settings, context.secrets)


async def _send_request(
    transport: AllowlistTransport, limits: RunSettings, tool: AuthorizedTool, request: httpx2.Request
) -> httpx2.Response:
    config = tool.item.config
    timeout = min(config.get("timeout", _DEFAULT_TIMEOUT_SECONDS), limits.max_timeout)
    deadline = asyncio.get_running_loop().time() + timeout
    is_read_only = request.method in ("GET", "HEAD")
    retry_hint = "try again" if is_read_only else "it may have taken effect: check before repeating it"
    try:
        async with asyncio.timeout_at(deadline):
            return await transport.send_request(
                request,
                tool.permissions,
                deadline=deadline,
                retries=config.get("retries", _DEFAULT_RETRIES),
                max_bytes=limits.output_mb << 20,
            )
    except TimeoutError as error:
        message = f"{tool.item.id} got no complete response from {request.url.host} in {timeout:g} s"
        raise CribError(ErrorCode.TIMEOUT, message, f"{retry_hint}, or raise `config.timeout`") from error
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        message = f"cannot connect to {request.url.netloc.decode()}: {str(error) or 'no response'}"
        raise CribError(ErrorCode.FAILED, message, "check the tool's URL, and that the service is up") from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        message = f"the request to {request.url.host} was interrupted: {str(error) or type(error).__name__}"
        raise CribError(ErrorCode.FAILED, message, retry_hint) from error


def _mark_credentials(tool: Item, request: httpx2.Request, secrets: dict[str, str]) -> None:
    """Convert the `secrets` that authenticate `request` to `Credential`, which is masked whatever its name or form."""
    names = set(find_config_credentials({"headers": request.headers, "url": str(request.url)}, secrets))
    for credential in parse_credentials([tool.config.get("auth"), *(tool.manifest.security or [])]):
        names |= {credential.secret, format_basic_secret_name(credential)}
    secrets |= {name: Credential(secrets[name]) for name in names & secrets.keys()}


def _build_reply(response: httpx2.Response, settings: Settings, secrets: dict[str, str]) -> Reply:
    if not response.content:
        return Reply(result=_describe_empty_response(response))
    media_type = parse_media_type(response.headers.get("Content-Type", ""))
    if not _is_text(response, media_type):
        return _build_file_reply(response, media_type, settings, secrets)
    reply = Reply(result=response.text)
    if media_type.endswith("json") or response.text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            reply.set_json_result(response.text.removeprefix("\ufeff"))
    # Without the link, the caller would take the first page for the whole result.
    if next_link := response.links.get("next"):
        reply["next"] = next_link["url"]
    return reply


def _describe_empty_response(response: httpx2.Response) -> JsonObject:
    """Return the status and the `Location` header, or for `HEAD`, every header except cookies."""
    if response.request.method == "HEAD":
        headers = {name: value for name, value in response.headers.items() if name != "set-cookie"}
    else:
        headers = {name: value for name, value in response.headers.items() if name == "location"}
    description: JsonObject = {"status": response.status_code}
    if headers:
        description["headers"] = headers
    return description


def _is_text(response: httpx2.Response, media_type: str) -> bool:
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return True
    try:
        return "\0" not in response.content.decode()
    except UnicodeDecodeError:
        return False


def _build_file_reply(response: httpx2.Response, media_type: str, settings: Settings, secrets: dict[str, str]) -> Reply:
    # This imports the script runner's file handling, which most calls do not need.
    from toolcrib.runners.script.output_files import attach_output_files

    reply = Reply(result={"content_type": media_type, "size": len(response.content)})
    extension = mimetypes.guess_extension(media_type) or ".bin"
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, f"reply{extension}").write_bytes(response.content)
        attach_output_files(reply, directory, settings, secrets)
    return reply


def _build_status_error(tool: Item, response: httpx2.Response, secrets: dict[str, str]) -> CribError:
    request = response.request
    # Masking precedes truncation, because half of a secret would not be recognized.
    path, body = (
        truncate_text(text, _MAX_ERROR_EXCERPT_LENGTH).strip()
        for text in mask_secrets([request.url.path, response.text], secrets)
    )
    status_line = f"{response.status_code} {response.reason_phrase}"
    message = f"{request.method} {request.url.netloc.decode()}{path} answered {status_line}"
    if body:
        message += f": {body}"
    details: JsonObject = {"status": response.status_code}
    retry_after = parse_retry_after(response)
    if retry_after is not None:
        details["retry_after"] = retry_after
    return CribError(ErrorCode.FAILED, message, _build_status_hint(tool, response.status_code, retry_after), **details)


def _build_status_hint(tool: Item, status: int, retry_after: float | None) -> str:
    if retry_after is not None:
        return f"the server asks for a delay of {retry_after:.0f} s before the next call"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        if secret_names := list_secret_names(tool.root.config):
            return f"ask the user to check the secret {' or '.join(secret_names)}"
        return "give the tool `auth`; see `help apis`"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
        return "the service is failing or overloaded; try later"
    return "check the arguments"
