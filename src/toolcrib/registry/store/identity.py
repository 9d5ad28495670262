"""The sender of a request to the registry, and the checks of its access level."""

import math
from dataclasses import dataclass

from toolcrib.errors import CribError, ErrorCode
from toolcrib.registry.schemas import AccessLevel

LOGIN_HINT = "ask an administrator for a token, then run `toolcrib registry login`"
MEMBER_LIST_HINT = "`toolcrib registry member list` names them"


@dataclass(frozen=True)
class Identity:
    """The member who sent a request, with their token's access level. The default is an anonymous reader."""

    member: str = ""
    is_admin: bool = False
    access_level: AccessLevel = "read"
    # Empty if the database was opened directly and not over HTTP.
    token_hash: str = ""
    expiry_time: float = math.inf

    def require_member(self) -> None:
        if not self.member:
            raise CribError(ErrorCode.UNAUTHORIZED, "this needs a token", LOGIN_HINT)

    def require_write_access(self) -> None:
        self.require_member()
        if self.access_level != "publish":
            hint = "ask an administrator for one with publish rights"
            raise CribError(ErrorCode.DENIED, "this token may only read", hint)

    def require_admin(self, action: str) -> None:
        self.require_write_access()
        if not self.is_admin:
            raise CribError(ErrorCode.DENIED, f"only an administrator may {action}", MEMBER_LIST_HINT)


# Whoever opens the database directly. Every database is created with this member.
LOCAL_ADMIN = Identity("admin", is_admin=True, access_level="publish")
