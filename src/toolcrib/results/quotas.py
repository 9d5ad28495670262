"""Limits the unfinished work of each client, so that one client can neither exhaust memory nor starve the others."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

from toolcrib.errors import CribError, ErrorCode

MAX_CALLS = 256
# Greater than `MAX_CALLS`, so that a client at that limit can still send input, wait for a call or cancel one.
MAX_REQUESTS = 2 * MAX_CALLS
MAX_BYTES = 256 << 20
# For the same reason, a message up to this size is never rejected for its size.
_ALWAYS_ALLOWED_BYTES = 64 << 10


@dataclass(eq=False)
class QuotaReservation:
    """The part of a client's quota that one request or call uses. As a context manager, it is released on exit."""

    _client_reservations: set[QuotaReservation]
    byte_count: int = 0

    def add_bytes(self, byte_count: int) -> None:
        """Raise `limit` if `byte_count` more bytes would take the client over `MAX_BYTES`."""
        if self.byte_count + byte_count > _ALWAYS_ALLOWED_BYTES:
            reserved_bytes = sum(reservation.byte_count for reservation in self._client_reservations)
            if reserved_bytes + byte_count > MAX_BYTES:
                message = f"this client's unfinished requests are at the limit of {MAX_BYTES >> 20} MiB"
                hint = "this request was not run; send it again after others have finished"
                raise CribError(ErrorCode.LIMIT, message, hint)
        self.byte_count += byte_count

    def release(self) -> None:
        self._client_reservations.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.release()


class ClientQuota:
    """Allows each client `limit` reservations. A client is a token, or the one connection on standard input."""

    def __init__(self, limit: int = MAX_REQUESTS, description: str = "open requests") -> None:
        self._limit = limit
        self._description = description
        self._reservations_by_client: dict[Hashable, set[QuotaReservation]] = {}

    def is_full(self, client: Hashable) -> bool:
        return len(self._reservations_by_client.get(client, ())) >= self._limit

    def add_reservation(self, client: Hashable, byte_count: int = 0) -> QuotaReservation:
        """Reserve one slot and `byte_count` bytes for `client`, or raise `limit`."""
        if self.is_full(client):
            message = f"this client is at the limit of {self._limit} {self._description}"
            hint = "this request was not run; send it again after others have finished or been cancelled"
            raise CribError(ErrorCode.LIMIT, message, hint)
        client_reservations = self._reservations_by_client.setdefault(client, set())
        reservation = QuotaReservation(client_reservations)
        reservation.add_bytes(byte_count)
        client_reservations.add(reservation)
        return reservation
