"""Applies `network` grants to the requests that Toolcrib itself sends for a tool."""

import asyncio
from collections.abc import Iterable

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.runners.sandbox.supervisor.hosts import HostAllowlist, HostNotGrantedError
from toolcrib.trust.permissions import ResolvedPermission


async def resolve_host(host: str, port: int, permissions: Iterable[ResolvedPermission]) -> list[str]:
    """Return the addresses at which `host` may be reached. Connect to one of them: a second lookup could differ.

    A `network` permission must cover `host`: `name` covers every port, `name:port` one, and `*.domain` its subdomains.
    A loopback or private address is omitted unless it is granted itself, as `localhost` or as an IP address.
    Raise `CribError`: `denied` if no address is left, `failed` if the name does not resolve.
    """
    allowlist = HostAllowlist(
        permission.name for permission in permissions if permission.kind == PermissionKind.NETWORK
    )
    try:
        return await asyncio.to_thread(allowlist.resolve_addresses, host, port)
    except HostNotGrantedError as error:
        missing_grant = str(error).split()[0]
        hint = f'if that is intended, add "{missing_grant}" to the `network` permission of the tool'
        raise CribError(ErrorCode.DENIED, str(error), hint, host=missing_grant) from error
    except (OSError, UnicodeError) as error:
        hint = "check the name and the network"
        raise CribError(ErrorCode.FAILED, f"cannot resolve {host}: {error}", hint) from error
