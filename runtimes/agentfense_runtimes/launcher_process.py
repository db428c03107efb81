"""The small single-threaded process that puts mounts and processes into sandboxes.

The server cannot do either: a process with threads may not change its mount namespace, and runs no Python
safely after a fork. This one imports almost nothing, so that its forks are cheap.

Each request comes with a file that holds its arguments, a socket for the replies, and the sandbox's pidfd.
"""

import fcntl
import marshal
import os
import resource
import select
import signal
import socket
import sys
from typing import Any

from agentfense_runtimes import kernel

_NAMESPACES = (
    kernel.CLONE_NEWNS | kernel.CLONE_NEWNET | kernel.CLONE_NEWIPC | kernel.CLONE_NEWUTS | kernel.CLONE_NEWPID
)
_NAMESPACES_LEFT_AT_TIMES = {
    kernel.CLONE_NEWNS: "mnt",
    kernel.CLONE_NEWIPC: "ipc",
    kernel.CLONE_NEWPID: "pid",
}
_MAX_DESCRIPTORS = 16
_CANNOT_RUN = 126
_TIOCSCTTY = 0x540E
_KILLED_BEFORE_THE_SERVER = b"500"


def _reply(channel: socket.socket, kind: str, value: str | int | None, *descriptors: int) -> None:
    try:
        socket.send_fds(channel, [marshal.dumps((kind, value))], descriptors)
    except ConnectionError:
        return


def _write(path: str, value: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    os.write(descriptor, value)
    os.close(descriptor)


def _enter(request: dict[str, Any], channel: socket.socket, sandbox: int, streams: list[int]) -> None:
    """In the forked child. Nothing from the sandbox is run until every step has succeeded."""
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        _write("/proc/self/oom_score_adj", _KILLED_BEFORE_THE_SERVER)
        for entry_file in request["cgroup_files"]:
            _write(entry_file, b"0")
        if label := request["security_label"]:  # It takes effect at the exec.
            _write(f"/proc/self/attr/{label[0]}", label[1].encode())
        kernel.unshare(kernel.CLONE_NEWCGROUP)
        kernel.join_namespaces(sandbox, _NAMESPACES)
        # Moved up first, so that placing one cannot overwrite another.
        moved = [fcntl.fcntl(stream, fcntl.F_DUPFD, len(streams)) for stream in streams]
        if request["has_terminal"]:
            fcntl.ioctl(streams[0], _TIOCSCTTY, 0)
        listener = kernel.install_filter(request["filter"])
    except OSError as error:
        _reply(channel, "failed", str(error))
        return
    # The reply goes while this process is still root's, so that no command can stop or kill it first.
    _reply(channel, "confined", None, listener)
    for number, descriptor in enumerate(moved):
        os.dup2(descriptor, number)
    os.closerange(len(streams), 2**31 - 1)
    try:
        kernel.become_unprivileged(request["uid"])
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.chdir(request["workdir"])
        os.execve(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        os.write(2, os.fsencode(f"{os.fsdecode(error.filename or 'launcher')}: {error.strerror}\n"))


class _Launcher:
    def __init__(self) -> None:
        self._own = {
            kind: os.open(f"/proc/self/ns/{name}", os.O_RDONLY)
            for kind, name in _NAMESPACES_LEFT_AT_TIMES.items()
        }
        self._channels: dict[int, socket.socket] = {}

    def serve_one(self, requests: socket.socket) -> bool:
        message, descriptors, _, _ = socket.recv_fds(requests, 16, _MAX_DESCRIPTORS)
        if not message:
            return False
        arguments, channel_descriptor, sandbox, *rest = descriptors
        channel = socket.socket(fileno=channel_descriptor)
        try:
            request = marshal.loads(os.pread(arguments, os.fstat(arguments).st_size, 0))
            if message == b"spawn":
                self._spawn(request, channel, sandbox, rest)
            elif message == b"borrow":
                self._borrow(request["path"], channel, sandbox)
            else:
                self._furnish(request, sandbox, rest)
                _reply(channel, "done", None)
                channel.close()
        except OSError as error:
            _reply(channel, "failed", str(error))
            channel.close()
        finally:
            for descriptor in (arguments, sandbox, *rest):
                os.close(descriptor)
        return True

    def _spawn(
        self, request: dict[str, Any], channel: socket.socket, sandbox: int, streams: list[int]
    ) -> None:
        # Joining a pid namespace moves only later children into it.
        if request["visible"]:
            kernel.join_namespaces(sandbox, kernel.CLONE_NEWPID)
        try:
            pid = os.fork()
            if pid == 0:
                try:
                    _enter(request, channel, sandbox, streams)
                finally:
                    os._exit(_CANNOT_RUN)
        finally:
            self._return_to_own(kernel.CLONE_NEWPID)
        self._channels[pid] = channel
        process = os.pidfd_open(pid)
        _reply(channel, "forked", pid, process)
        os.close(process)

    def _furnish(self, request: dict[str, Any], sandbox: int, mounts: list[int]) -> None:
        kernel.join_namespaces(sandbox, kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC)
        try:
            for path in request["read_only"]:
                kernel.make_read_only(path)
            for mount, (target, subfolder) in zip(mounts, request["mounts"], strict=True):
                kernel.attach_mount(mount, target)
                if subfolder:
                    # Before Linux 6.15 only an attached mount can be cloned. The clone covers the rest.
                    part = kernel.clone_mount(f"{target}/{subfolder}")
                    try:
                        kernel.attach_mount(part, target)
                    finally:
                        os.close(part)
            for path, text in request["programs"].items():
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as program:
                    program.write(text.encode())
            self._return_to_own(kernel.CLONE_NEWNS)
            for name, value in request["ipc_settings"].items():
                _write(f"/proc/sys/kernel/{name}", value.encode())
        finally:
            self._return_to_own(kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC)

    def _borrow(self, path: str, channel: socket.socket, sandbox: int) -> None:
        kernel.join_namespaces(sandbox, kernel.CLONE_NEWNS)
        try:
            mount = kernel.clone_mount(path)
        finally:
            self._return_to_own(kernel.CLONE_NEWNS)
        _reply(channel, "done", None, mount)
        os.close(mount)
        channel.close()

    def _return_to_own(self, kinds: int) -> None:
        for kind, descriptor in self._own.items():
            if kind & kinds:
                try:
                    kernel.join_namespaces(descriptor, kind)
                except OSError:
                    os._exit(1)  # Otherwise the next request would be served in this sandbox.

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if channel := self._channels.pop(ended[0], None):
                    code = os.waitstatus_to_exitcode(ended[1])
                    _reply(channel, "exited", code if code >= 0 else 128 - code)
                    channel.close()
        except ChildProcessError:
            return


def main() -> None:
    # An ignored or blocked signal would stay so across exec, in every command.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.umask(0o022)
    # Only a limit of 1 also keeps a crash from being piped to the host's core dump handler.
    core_limit = min(1, resource.getrlimit(resource.RLIMIT_CORE)[1] % 2**64)
    resource.setrlimit(resource.RLIMIT_CORE, (core_limit, core_limit))
    kernel.adopt_orphans()
    kernel.empty_bounding_set()

    child_ended, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    requests = socket.socket(fileno=sys.stdin.fileno())
    launcher = _Launcher()
    while True:
        ready, _, _ = select.select([requests.fileno(), child_ended], [], [])
        if child_ended in ready:
            os.read(child_ended, 4096)
            launcher.reap()
        if requests.fileno() in ready and not launcher.serve_one(requests):
            return
