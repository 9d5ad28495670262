"""Runs a command in a Linux network namespace that has only a loopback interface.

    python network_namespace.py CHANNEL_DESCRIPTOR COMMAND...

It listens on `MODEL_PORT` inside the namespace and sends that socket over the Unix socket `CHANNEL_DESCRIPTOR`. The
parent process serves it, and is therefore the only peer that the command can reach.
"""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

MODEL_PORT = 8400
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def enter_network_namespace():
    user_id, group_id = os.geteuid(), os.getegid()
    try:
        os.unshare(os.CLONE_NEWNET)
    except PermissionError:
        # An unprivileged process needs its own user namespace first.
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user_id} {user_id} 1")
        Path("/proc/self/gid_map").write_text(f"{group_id} {group_id} 1")
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def main(channel_descriptor, *command):
    enter_network_namespace()
    with (
        socket.socket(fileno=int(channel_descriptor)) as channel,
        socket.create_server(("127.0.0.1", MODEL_PORT)) as listener,
    ):
        socket.send_fds(channel, [b"\0"], [listener.fileno()])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
