"""A system call that is blocked until the supervisor responds.

The caller can change its memory at any time. So the supervisor either performs the call itself, on a copy of the
arguments, or lets it continue, which is safe only where Landlock or the register values alone decide.
"""

import errno
import fcntl
import os
import struct

# The kernel's SECCOMP_IOCTL_NOTIF_* requests and their flags.
_IOCTL_RECEIVE = 0xC0502100
_IOCTL_SEND = 0xC0182101
_IOCTL_ID_VALID = 0x40082102
_IOCTL_ADD_DESCRIPTOR = 0x40182103
_IOCTL_SET_FLAGS = 0x40082104
_FLAG_CONTINUE = 1
_FLAG_SET_DESCRIPTOR = 1
_FLAG_SEND = 2
_FLAG_SYNC_WAKE_UP = 1

# `struct seccomp_notif`, without the flags, the architecture and the instruction pointer.
_NOTIFICATION_LAYOUT = struct.Struct("QI4xi12x6Q")
_PATH_MAX = 4096


def to_signed_int(register: int) -> int:
    """Return the value of `register` as a C `int`."""
    return (register + 2**31) % 2**32 - 2**31


def build_access_error() -> OSError:
    return OSError(errno.EACCES, os.strerror(errno.EACCES))


def enable_sync_wakeup(listener: int) -> None:
    """Let a caller and the supervisor switch directly to each other on one CPU. This needs Linux 6.6."""
    try:
        fcntl.ioctl(listener, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)
    except OSError:
        return


class SeccompNotification:
    def __init__(self, listener: int) -> None:
        """Block until the next notification arrives on `listener`."""
        self._listener = listener
        buffer = bytearray(_NOTIFICATION_LAYOUT.size)
        fcntl.ioctl(listener, _IOCTL_RECEIVE, buffer)
        fields: tuple[int, ...] = _NOTIFICATION_LAYOUT.unpack(buffer)
        self._id, self.pid, self.syscall_number = fields[:3]
        self.arguments = fields[3:]
        self._strings_by_address: dict[int, str] = {}

    def read_memory(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            # This raises unless the caller is still blocked, which proves that its pid has not been reused.
            fcntl.ioctl(self._listener, _IOCTL_ID_VALID, struct.pack("Q", self._id))
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def read_string(self, address: int) -> str:
        """Return the string at `address`. It is read once, so a report names the path that a handler has checked."""
        if (string := self._strings_by_address.get(address)) is None:
            string = os.fsdecode(self.read_memory(address, _PATH_MAX).partition(b"\0")[0])
            self._strings_by_address[address] = string
        return string

    def read_octal_field(self, file_name: str, field_name: str) -> int:
        """Return a field of the file `file_name` in the caller's /proc directory."""
        with open(f"/proc/{self.pid}/{file_name}", "rb", buffering=0) as file:
            return int(file.read().partition(f"\n{field_name}:".encode())[2].split()[0], 8)

    def send_result(self, error_number: int = 0) -> None:
        """Complete the call: it fails with `error_number`, or returns 0."""
        self._send_response(-error_number, 0)

    def continue_syscall(self) -> None:
        """Let the kernel execute the call."""
        self._send_response(0, _FLAG_CONTINUE)

    def send_descriptor(self, descriptor: int, open_flags: int) -> None:
        """Complete the call with a duplicate of `descriptor` as its result."""
        self._add_descriptor(_FLAG_SEND, descriptor, 0, open_flags)

    def replace_descriptor(self, caller_descriptor: int, descriptor: int, open_flags: int) -> None:
        """Replace `caller_descriptor` in the caller with a duplicate of `descriptor`."""
        self._add_descriptor(_FLAG_SET_DESCRIPTOR, descriptor, caller_descriptor, open_flags)

    def _add_descriptor(self, flags: int, descriptor: int, caller_descriptor: int, open_flags: int) -> None:
        request = struct.pack("QIIII", self._id, flags, descriptor, caller_descriptor, open_flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _IOCTL_ADD_DESCRIPTOR, bytearray(request))

    def _send_response(self, error: int, flags: int) -> None:
        try:
            fcntl.ioctl(self._listener, _IOCTL_SEND, struct.pack("QqiI", self._id, 0, error, flags))
        except FileNotFoundError:
            return  # The caller has died.
