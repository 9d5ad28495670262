"""The registry that the user has chosen, and their token for it. Neither ever comes from a project."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.config import get_registry_settings
from toolcrib.settings import Settings
from toolcrib.storage.files import write_atomically

URL_VARIABLE = "TOOLCRIB_REGISTRY_URL"
TOKEN_VARIABLE = "TOOLCRIB_REGISTRY_TOKEN"
# Matches `https://crib.example.com:8443/team` and `http://[::1]`, but no user name, password or query.
_URL_PATTERN = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?")
_PRINTABLE_ASCII = re.compile(r"[!-~]*")


class RegistryAccount(msgspec.Struct, frozen=True):
    url: str
    # Empty for anonymous access.
    token: str
    format: Literal[1] = 1


def get_current_account(settings: Settings) -> RegistryAccount | None:
    """Return the account from the environment or the last login, or None for the embedded registry."""
    url = os.environ.get(URL_VARIABLE, "").strip()
    token = os.environ.get(TOKEN_VARIABLE, "")
    if saved_account := _read_saved_account(settings):
        url = url.rstrip("/") or saved_account.url
        # A saved token is sent only to the URL that it was saved with.
        if not token and url == saved_account.url:
            token = saved_account.token
    elif not url:
        if token:
            message = f"{TOKEN_VARIABLE} is set, but {URL_VARIABLE} is not"
            raise CribError(ErrorCode.INVALID, message, "set both, or neither")
        return None
    return validate_account(settings, url, token)


def validate_account(settings: Settings, url: str, token: str) -> RegistryAccount:
    """Return the normalised account. Raise `denied` if `token` would cross the network unencrypted."""
    url = url.strip().rstrip("/")
    token = token.strip()
    if not _URL_PATTERN.fullmatch(url):
        hint = "give one such as https://crib.example.com, with no user name, password or query"
        raise CribError(ErrorCode.INVALID, "the registry's address is not an HTTP URL", hint)
    if not _PRINTABLE_ASCII.fullmatch(token):
        message = "the registry's token contains spaces or characters that are not printable ASCII"
        raise CribError(ErrorCode.INVALID, message, "copy it again")
    if url.startswith("http:") and not _is_loopback_url(url) and not get_registry_settings(settings).allow_http:
        hint = f"use https or, on a network that you trust, set [registry] allow_http = true in {settings.config_file}"
        raise CribError(ErrorCode.DENIED, f"{url} is another machine, and the connection would not be encrypted", hint)
    return RegistryAccount(url, token)


def save_account(settings: Settings, account: RegistryAccount) -> None:
    write_atomically(_get_account_file(settings), msgspec.json.encode(account), 0o600)


def remove_saved_account(settings: Settings) -> None:
    _get_account_file(settings).unlink(missing_ok=True)


def _read_saved_account(settings: Settings) -> RegistryAccount | None:
    account_file = _get_account_file(settings)
    try:
        return msgspec.json.decode(account_file.read_bytes(), type=RegistryAccount)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise CribError(ErrorCode.INVALID, f"{account_file} cannot be read", "run `toolcrib registry login`") from error


def _get_account_file(settings: Settings) -> Path:
    return settings.state_directory / "registry-login.json"


def _is_loopback_url(url: str) -> bool:
    try:
        host = urlsplit(url).hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
