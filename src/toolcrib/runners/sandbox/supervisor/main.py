"""The supervisor's entry point: read the plan, start the command, and clean up when it or Toolcrib exits."""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import resource
import select
import sys

from . import PROXY_ADDRESS, START_FAILURE_EXIT_CODE, START_FAILURE_PREFIX, process_tree, scratch
from .quota import WriteQuota

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .plan_types import Confinement, SandboxPlan

_POLLRDHUP = 0x2000
_DESCRIPTOR_BYTES = 4

if sys.platform == "linux":
    from . import guardian, kernel, landlock, seccomp

    # The control socket also carries quota resets, so only its shutdown is an event.
    _CONTROL_EVENTS = _POLLRDHUP
    # The guardian forwards SIGTERM as SIGHUP. A direct SIGTERM is meant for the command's whole tree.
    _STOP_SIGNALS = {_signal.SIGINT, _signal.SIGHUP}
else:
    _CONTROL_EVENTS = select.POLLIN
    _STOP_SIGNALS = {_signal.SIGINT, _signal.SIGHUP, _signal.SIGTERM}


def main() -> NoReturn:
    """Run the plan that arrives on the control socket, whose descriptor is the only argument.

    The socket's shutdown means that Toolcrib has ended the command or has exited.
    """
    control_descriptor = int(sys.argv[1])
    os.set_inheritable(control_descriptor, False)
    with open(control_descriptor, "rb", closefd=False) as stream:
        plan: SandboxPlan = marshal.load(stream)
    if plan["denial_descriptor"] is not None:
        os.set_inheritable(plan["denial_descriptor"], False)
    private_directories = [path for path in (plan["scratch_directory"], plan["temporary_directory"]) if path]
    for directory in private_directories:
        scratch.lock_directory(directory)
    signal_pipe = _create_signal_pipe()
    if sys.platform == "linux":
        guardian.fork_supervisor([0, 1, control_descriptor, *plan["descriptors"]], private_directories)
    quota = _create_quota(plan, control_descriptor)
    try:
        wait_status = _wait_for_command(_start_command(plan, quota), control_descriptor, signal_pipe)
    finally:
        process_tree.kill_descendants()
        if private_directories:
            scratch.remove_directories(private_directories)
    if quota and quota.is_exceeded:
        _report_exceeded_quota(plan)
    os._exit(process_tree.to_shell_exit_code(wait_status))


def _create_quota(plan: SandboxPlan, control_descriptor: int) -> WriteQuota | None:
    if not plan["file_mb"]:
        return None
    if confinement := plan["confinement"]:
        directories = confinement["owned_directories"]
    else:
        directories = [plan["scratch_directory"]] if plan["scratch_directory"] else []
    intercepts_writes = confinement is not None and sys.platform == "linux"
    return WriteQuota(plan["file_mb"] << 20, directories, control_descriptor, intercepts_writes=intercepts_writes)


def _report_exceeded_quota(plan: SandboxPlan) -> None:
    message = f"toolcrib sandbox: killed for writing more than {plan['file_mb']} MB of files (`file_mb`)\n"
    try:
        os.write(2, message.encode())
    except OSError:
        return  # Toolcrib has closed the pipe.


def _create_signal_pipe() -> int:
    """Return the read end of a pipe on which each signal arrives as one byte."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    _signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    for signal_number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
        # Python writes to the wakeup descriptor only for a signal that has a handler.
        _signal.signal(signal_number, lambda *_: None)
    return read_end


def _start_command(plan: SandboxPlan, quota: WriteQuota | None) -> int:
    """Start the command and return its pid."""
    confinement = plan["confinement"]
    parent_socket, child_socket = _socket.socketpair()
    if sys.platform == "linux":
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    elif confinement:
        from .seatbelt import wrap_command

        wrap_command(plan, confinement)
    if (command_pid := os.fork()) == 0:
        _exec_command(plan, child_socket)
    child_socket.close()
    for descriptor in (0, 1, *plan["descriptors"]):
        os.close(descriptor)
    if confinement and sys.platform == "linux":
        _start_dispatcher(plan, confinement, parent_socket, quota)
    elif quota:
        # No `open` is intercepted, so the timer has to start now.
        quota.check_usage()
    return command_pid


def _exec_command(plan: SandboxPlan, child_socket: _socket.socket) -> NoReturn:
    try:
        os.setsid()
        os.chdir(plan["cwd"])
        # Python ignores these signals, and the command would inherit that.
        for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(signal_number, _signal.SIG_DFL)
        if sys.platform == "linux":
            kernel.prctl(kernel.PR_SET_PDEATHSIG, _signal.SIGKILL)
            if confinement := plan["confinement"]:
                _confine_process(confinement, child_socket, reports_denials=plan["denial_descriptor"] is not None)
                plan["env"] |= _build_network_variables(confinement)
        _apply_resource_limits(plan["resource_limits"])
        os.execve(plan["command"][0], plan["command"], plan["env"])
    except BaseException as error:
        os.write(2, os.fsencode(f"{START_FAILURE_PREFIX}{error}\n"))
    finally:
        os._exit(START_FAILURE_EXIT_CODE)


def _apply_resource_limits(limits: dict[str, int]) -> None:
    for name, requested_limit in limits.items():
        resource_id = getattr(resource, name)
        _, hard_limit = resource.getrlimit(resource_id)
        # A negative `hard_limit` is RLIM_INFINITY.
        limit = requested_limit if hard_limit < 0 else min(requested_limit, hard_limit)
        resource.setrlimit(resource_id, (limit, limit))


def _confine_process(confinement: Confinement, child_socket: _socket.socket, *, reports_denials: bool) -> None:
    """Apply Landlock and seccomp to this process, and send the seccomp listener to the supervisor."""
    assert sys.platform == "linux"
    abi = min(landlock.get_abi_version(), confinement["max_landlock_abi"])
    kernel.drop_privileges()
    landlock.restrict_thread(confinement["rules"], abi)
    listener = seccomp.install_filter(abi, has_grants=bool(confinement["grants"]), reports_denials=reports_denials)
    encoded_listener = listener.to_bytes(_DESCRIPTOR_BYTES, sys.byteorder)
    child_socket.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, encoded_listener)])
    os.close(listener)


def _build_network_variables(confinement: Confinement) -> dict[str, str]:
    # The command may have a grant on the real /etc/resolv.conf, and the supervisor sees only DNS queries over TCP.
    variables = {"RES_OPTIONS": "use-vc"}
    if confinement["hosts"]:
        proxy_url = "http://{}:{}".format(*PROXY_ADDRESS)
        for scheme in {"https", *confinement["proxies"]} - {"no"}:
            variables[f"{scheme}_proxy"] = variables[f"{scheme.upper()}_PROXY"] = proxy_url
    return variables


def _start_dispatcher(
    plan: SandboxPlan, confinement: Confinement, parent_socket: _socket.socket, quota: WriteQuota | None
) -> None:
    # This import runs while the child confines itself.
    from .dispatcher import SyscallDispatcher

    # The supervisor holds two descriptors for each connection of each sandboxed process.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    dispatcher = SyscallDispatcher(plan, confinement, quota)
    # There is no ancillary data if the child failed to confine itself.
    _, ancillary_data, _, _ = parent_socket.recvmsg(1, _socket.CMSG_SPACE(_DESCRIPTOR_BYTES))
    for _, _, encoded_listener in ancillary_data:
        _thread.start_new_thread(dispatcher.serve_forever, (int.from_bytes(encoded_listener, sys.byteorder),))


def _wait_for_command(command_pid: int, control_descriptor: int, signal_pipe: int) -> int:
    """Return the command's wait status. Kill it if the control socket shuts down or a stop signal arrives first."""
    poller = select.poll()
    poller.register(control_descriptor, _CONTROL_EVENTS)
    poller.register(signal_pipe, select.POLLIN)
    while True:
        exited_pid, wait_status = os.waitpid(-1, os.WNOHANG)
        if exited_pid == command_pid:
            process_tree.kill_process(-command_pid)
            return wait_status
        if exited_pid:
            # That was an adopted orphan. Reap all of them before blocking.
            continue
        is_control_closed = control_descriptor in dict(poller.poll())
        if is_control_closed or _STOP_SIGNALS.intersection(os.read(signal_pipe, 4096)):
            return _kill_command(command_pid)


def _kill_command(command_pid: int) -> int:
    """Kill the command and its process group, and return its wait status."""
    if sys.platform != "linux":
        # Without a subreaper, descendants can be found only while their parents are alive.
        for pid in process_tree.list_descendants(command_pid):
            process_tree.kill_process(pid)
    process_tree.kill_process(-command_pid)
    process_tree.kill_process(command_pid)
    return os.waitpid(command_pid, 0)[1]
