"""The registry's section of `toolcrib doctor`."""

from toolcrib.errors import CribError
from toolcrib.json_types import JsonObject
from toolcrib.registry.account import get_current_account
from toolcrib.registry.connection import RegistryConnection
from toolcrib.settings import Settings
from toolcrib.trust.approvals import ApprovalStore


def build_health_report(settings: Settings, connection: RegistryConnection, approvals: ApprovalStore) -> JsonObject:
    """Return the account's state. If it has a token, this waits for the registry."""
    try:
        account = get_current_account(settings)
        if account is None:
            return {"url": "embedded"}
        if not account.token:
            return {"url": account.url}
        identity = connection.get_remote_registry().get_identity()
        roster = connection.refresh_roster()
    except CribError as error:
        return {"problems": [f"{error.message}; {error.hint}"]}
    return {
        "url": account.url,
        "member": identity.member,
        "rights": identity.access_level,
        # The roster is the registry's signed list of its members' keys.
        "members_trusted": roster is not None and approvals.is_approved(roster.trust_request),
    }
