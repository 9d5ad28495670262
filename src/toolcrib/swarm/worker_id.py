"""Generates the id under which a process leases tasks."""

import os
import secrets
import socket

from toolcrib.formatting import truncate_text

_MAX_HOST_NAME_LENGTH = 40
_RANDOM_SUFFIX_BYTES = 2


def generate_worker_id() -> str:
    host_name = truncate_text(socket.gethostname(), _MAX_HOST_NAME_LENGTH)
    return f"{host_name}-{os.getpid()}-{secrets.token_hex(_RANDOM_SUFFIX_BYTES)}"
