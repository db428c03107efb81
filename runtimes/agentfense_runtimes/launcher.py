"""The server's end of the launcher process."""

import marshal
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from agentfense_runtimes import light_python

_KILLED = 137


class LaunchError(Exception):
    """The launcher could not do it, and nothing ran."""


class KilledAtLaunchError(LaunchError):
    """No command can signal it that early, so it met the sandbox's memory limit."""


class Mount(NamedTuple):
    descriptor: int
    target: str
    subfolder: str = ""
    """The only part of the mount that the sandbox may reach."""


class Program(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    workdir: str
    streams: Sequence[int]
    """Its descriptors 0, 1, 2 and so on."""
    visible: bool = True
    """If not, it stays outside the sandbox's pid namespace, and only its children are inside."""
    has_terminal: bool = False
    """Whether descriptor 0 becomes its controlling terminal."""


class Launched(NamedTuple):
    pid: int
    pidfd: int
    listener: int
    channel: socket.socket
    """Readable once the process has exited."""

    def exit_code(self) -> int:
        kind, value, _ = _receive(self.channel)
        return int(value) if kind == "exited" else _KILLED

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, number)

    def close(self) -> None:
        os.close(self.listener)
        os.close(self.pidfd)
        self.channel.close()


class Launcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def close(self) -> None:
        self._requests.close()
        self._process.wait()

    def furnish(
        self,
        sandbox: int,
        read_only: list[str],
        mounts: Sequence[Mount],
        ipc_settings: dict[str, str],
        programs: dict[str, str],
    ) -> None:
        """Attaches detached mounts inside the sandbox whose first process has the pidfd `sandbox`.

        It also writes `programs` there. A child of the server could hold one open, and it would then not run.
        """
        arguments = {
            "mounts": [(mount.target, mount.subfolder) for mount in mounts],
            "ipc_settings": ipc_settings,
            "read_only": read_only,
            "programs": programs,
        }
        with self._ask(b"furnish", arguments, [sandbox, *(mount.descriptor for mount in mounts)]) as channel:
            kind, value, _ = _receive(channel)
        if kind != "done":
            raise LaunchError(value)

    def borrow(self, sandbox: int, path: str) -> int:
        """A second, detached mount of a folder that is mounted in the sandbox."""
        with self._ask(b"borrow", {"path": path}, [sandbox]) as channel:
            kind, value, descriptors = _receive(channel)
        if kind != "done":
            raise LaunchError(value)
        return descriptors[0]

    def spawn(
        self,
        sandbox: int,
        program: Program,
        *,
        uid: int,
        cgroup_files: list[str],
        security_label: tuple[str, str] | None,
        syscall_filter: bytes,
    ) -> Launched:
        arguments = {
            "argv": [os.fsencode(word) for word in program.argv],
            "env": {os.fsencode(name): os.fsencode(value) for name, value in program.env.items()},
            "workdir": os.fsencode(program.workdir),
            "visible": program.visible,
            "has_terminal": program.has_terminal,
            "uid": uid,
            "cgroup_files": cgroup_files,
            "security_label": security_label,
            "filter": syscall_filter,
        }
        with ExitStack() as undo:
            channel = undo.enter_context(self._ask(b"spawn", arguments, [sandbox, *program.streams]))
            replies = {}
            for _ in range(2):  # One from the launcher and one from its child, in either order.
                kind, value, descriptors = _receive(channel)
                if kind not in ("forked", "confined"):
                    raise LaunchError(value) if kind == "failed" else KilledAtLaunchError()
                undo.callback(os.close, descriptors[0])
                replies[kind] = (value, descriptors[0])
            undo.pop_all()
        return Launched(*replies["forked"], replies["confined"][1], channel)

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                light_python.command_for("agentfense_runtimes.launcher_process"),
                stdin=theirs.fileno(),
                cwd="/",
                start_new_session=True,
            )

    def _ask(self, request: bytes, arguments: dict[str, Any], descriptors: list[int]) -> socket.socket:
        # The arguments go in a file, because a command may be larger than a socket's largest message.
        with ExitStack() as undo, open(os.memfd_create("request"), "wb") as file:
            file.write(marshal.dumps(arguments))
            file.flush()
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            undo.enter_context(ours)
            with theirs, self._lock:
                if self._process.poll() is not None:
                    self._requests.close()
                    self._start()
                socket.send_fds(self._requests, [request], [file.fileno(), theirs.fileno(), *descriptors])
            undo.pop_all()
        return ours


def _receive(channel: socket.socket) -> tuple[str, Any, list[int]]:
    message, descriptors, _, _ = socket.recv_fds(channel, 8192, 1)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    kind, value = marshal.loads(message) if message else ("failed", "the launcher process has died")
    return kind, value, descriptors
