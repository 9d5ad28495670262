"""The user's connection to their registry, and the trust that follows from its roster.

A roster is the registry's signed list of its members' keys and of the versions that it blocks.
"""

import threading
from contextlib import closing, suppress
from typing import TYPE_CHECKING, cast

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.account import (
    RegistryAccount,
    get_current_account,
    remove_saved_account,
    save_account,
    validate_account,
)
from toolcrib.registry.config import get_registry_settings
from toolcrib.registry.replies import LoginReply
from toolcrib.registry.roster import CachedRoster, RosterVerdict, verify_roster
from toolcrib.registry.roster_cache import RosterCache
from toolcrib.registry.schemas import Registry
from toolcrib.settings import Settings
from toolcrib.trust.approvals import ApprovalRecord, ApprovalStore
from toolcrib.trust.decisions import USER_WIDE, ApprovalKind
from toolcrib.trust.signatures import ItemSignature
from toolcrib.trust.signers import SignerTrust

if TYPE_CHECKING:
    from toolcrib.registry.remote import RemoteRegistry

_LOGIN_TIMEOUT_SECONDS = 30
_REFRESH_TIMEOUT_SECONDS = 10
# A tool call that finds the roster stale waits this long at most, and then uses the cached one.
_STALE_REFRESH_TIMEOUT_SECONDS = 2


class RegistryConnection:
    """Logs in and out, opens the current registry, and checks signatures against the cached rosters.

    Every method may wait for the network. The HTTP client and SQLAlchemy are imported only when they are used.
    """

    def __init__(
        self, settings: Settings, approvals: ApprovalStore, signers: SignerTrust, roster_cache: RosterCache
    ) -> None:
        self._settings = settings
        self._approvals = approvals
        self._signers = signers
        self._roster_cache = roster_cache
        self._registries_by_account: dict[RegistryAccount | None, Registry] = {}
        self._registries_lock = threading.Lock()

    def get_registry(self) -> Registry:
        """Return the registry of the current account, which another process may change at any time."""
        account = get_current_account(self._settings)
        with self._registries_lock:
            if account not in self._registries_by_account:
                self._registries_by_account[account] = self._open_registry(account)
            return self._registries_by_account[account]

    def get_remote_registry(self) -> RemoteRegistry:
        """Return the team's registry. Raise `invalid` if the user has only the embedded one."""
        registry = self.get_registry()
        if not registry.url:
            hint = "run `toolcrib registry login URL`; `toolcrib registry serve` starts one"
            raise CribError(ErrorCode.INVALID, "this needs a team's registry, and you use the embedded one", hint)
        return cast("RemoteRegistry", registry)

    def log_in(self, url: str, token: str) -> LoginReply:
        """Save the account and trust the registry's members. Only the user may cause this call.

        If the registry's key differs from the one that was trusted before, the new key needs an approval.
        """
        from toolcrib.registry.remote import RemoteRegistry

        account = validate_account(self._settings, url, token)
        with closing(RemoteRegistry(account)) as remote:
            identity = remote.get_identity()
            if identity.access_level == "publish":
                remote.add_key(self._signers.private_key)
            roster = verify_roster(account.url, remote.get_roster(_LOGIN_TIMEOUT_SECONDS))
        if self._has_key_changed(roster):
            self._approvals.require_approval(roster.trust_request)
        self._approvals.remove_records(self._list_trust_records(account.url))
        self._approvals.approve_request(roster.trust_request)
        self._roster_cache.store_roster(roster)
        save_account(self._settings, account)
        return LoginReply("logged in", account.url, identity.member, identity.access_level, roster.signer)

    def log_out(self) -> str:
        """Remove the token and the trust in the members, and return the URL. Blocked versions stay blocked."""
        url = self.get_remote_registry().url
        self._approvals.remove_records(self._list_trust_records(url))
        remove_saved_account(self._settings)
        return url

    def refresh_roster(self, timeout: float = _REFRESH_TIMEOUT_SECONDS) -> CachedRoster | None:
        """Fetch and cache the roster. Return None for the embedded registry, or if the account has no token."""
        account = get_current_account(self._settings)
        if account is None or not account.token:
            return None
        roster = verify_roster(account.url, self.get_remote_registry().get_roster(timeout))
        if self._has_key_changed(roster):
            message = f"{account.url} now signs with {roster.signer}, which is not the key that you trusted"
            hint = "ask its administrator why, then run `toolcrib registry login`"
            raise CribError(ErrorCode.UNTRUSTED, message, hint)
        return self._roster_cache.store_roster(roster)

    def get_signature_verdict(self, signature: ItemSignature) -> RosterVerdict:
        """Return True if a cached roster accepts `signature`, an error if one rejects it, and otherwise None.

        Any roster can block a version, but only a roster whose key the user trusts can decide about a signer.
        """
        self._refresh_stale_roster()
        rosters = self._roster_cache.list_rosters()
        for roster in rosters:
            if block_error := roster.get_block_error(signature):
                return block_error
        # The user's own key needs no roster, and stays trusted after they leave a team.
        if signature.public_key == self._signers.public_key:
            return None
        rejection = None
        for roster in rosters:
            verdict = roster.get_signer_verdict(signature)
            if verdict is None or not self._approvals.is_approved(roster.trust_request):
                continue
            if verdict is True:
                return True
            rejection = rejection or verdict
        return rejection

    def close(self) -> None:
        for registry in self._registries_by_account.values():
            registry.close()

    def _open_registry(self, account: RegistryAccount | None) -> Registry:
        if account:
            from toolcrib.registry.remote import RemoteRegistry

            return RemoteRegistry(account)
        from toolcrib.registry.store.store import EmbeddedRegistry

        return EmbeddedRegistry(self._settings)

    def _list_trust_records(self, url: str) -> list[ApprovalRecord]:
        return self._approvals.list_records([USER_WIDE], url, kind=ApprovalKind.REGISTRY)

    def _has_key_changed(self, roster: CachedRoster) -> bool:
        # The `version` of a registry's approval is the fingerprint of its key.
        trusted_keys = {record.request.version for record in self._list_trust_records(roster.url) if record.approved}
        return bool(trusted_keys) and roster.signer not in trusted_keys

    def _refresh_stale_roster(self) -> None:
        with suppress(CribError, OSError):
            if self._roster_cache.get_age_seconds() >= get_registry_settings(self._settings).refresh_seconds:
                # The age is reset first, so a registry that is down delays one call and not every call.
                self._roster_cache.reset_age()
                self.refresh_roster(_STALE_REFRESH_TIMEOUT_SECONDS)
