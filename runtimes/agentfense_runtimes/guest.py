"""The two ways to run a single command: through a waiting guest, or launched on its own."""

import os
import shlex
import signal
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from agentfense_runtimes import layout
from agentfense_runtimes.confined import Confined
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.output_pipes import OutputPipes

MAX_GUEST_LINE = 60_000  # Fits in a socket's buffer, so sending never blocks.

Spawn = Callable[[Program], Confined]

# A command shares the guest's process group, so `kill 0` reaches the guest. A subshell starts untrapped.
_SURVIVED_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_PRELUDE = f"trap : {' '.join(str(int(number)) for number in _SURVIVED_SIGNALS)}\n".encode()


def guest_line(argv: Sequence[str], env: Mapping[str, str], workdir: str) -> bytes:
    if env:  # Unlike `export`, env takes any name, and gives none a special meaning.
        argv = ["/usr/bin/env", "--", *(f"{name}={value}" for name, value in env.items()), *argv]
    enter = "" if workdir == layout.WORKSPACE else f"cd -P {shlex.quote(workdir)} || exit 126; unset OLDPWD; "
    return f"({enter}exec {shlex.join(argv)}) </dev/null >&3 2>&4 3>&- 4>&-; echo $?\n".encode()


class Guest:
    """A waiting `sh` that forks one command at a time, at a fraction of the cost of a launch.

    It is confined like a command and sits in the commands' cgroup, but outside their pid namespace: they
    cannot see, trace or name it, so the exit codes that it reports are true. It is used again only when
    its command left no process behind.
    """

    def __init__(
        self, spawn: Spawn, uid: int, env: Mapping[str, str], on_idle: Callable[["Guest"], bool]
    ) -> None:
        self.line = b""
        self._on_idle = on_idle
        with ExitStack() as undo:
            self.pipes = OutputPipes(uid)
            undo.callback(self.pipes.close)
            self._control, theirs = socket.socketpair()
            undo.enter_context(self._control)
            with theirs, open(os.devnull, "wb") as null:
                self._control.sendall(_PRELUDE)
                streams = [theirs.fileno(), theirs.fileno(), null.fileno(), *self.pipes.writers]
                self.process = spawn(
                    Program(["/bin/sh", "-s"], env, layout.WORKSPACE, streams, visible=False)
                )
            undo.pop_all()
        self._reusable = False

    def status_descriptors(self) -> Sequence[int]:
        return [self._control.fileno(), self.process.exit_descriptor]

    def begin(self) -> None:
        self._reusable = False
        with suppress(ConnectionError):  # Its exit code will tell.
            self._control.sendall(self.line)

    def poll_exit_code(self) -> int | None:
        with suppress(BlockingIOError, ConnectionError):
            if report := self._control.recv(16, socket.MSG_DONTWAIT):
                self._reusable = True
                return int(report)
        exit_code = self.process.exit_code()
        if exit_code is not None:
            self.abort()  # Nothing would report the command's own end.
        return exit_code

    def abort(self) -> None:
        self._reusable = False
        self.process.kill()

    kill_leftovers = abort

    def finish(self) -> None:
        if self._reusable and self.process.cgroups[-1].task_count() == 1:
            self.pipes.reset()
            if self._on_idle(self):
                return
        self.close()

    def close(self) -> None:
        self._control.close()
        self.pipes.close(self.process.discard_output)
        self.process.release()


class Launch:
    """A command with a launch of its own: it has input, is very long, or has no pid to spare for a guest."""

    def __init__(self, spawn: Spawn, uid: int, program: Program, stdin: bytes) -> None:
        with ExitStack() as undo, ExitStack() as theirs:
            self.pipes = OutputPipes(uid)
            undo.callback(self.pipes.close)
            if stdin:
                source, sink = os.pipe()
                threading.Thread(target=_feed, args=(sink, stdin), name="stdin", daemon=True).start()
                theirs.callback(os.close, source)
                os.fchown(source, uid, uid)
            else:
                source = theirs.enter_context(open(os.devnull, "rb")).fileno()
            self.process = spawn(program._replace(streams=[source, *self.pipes.writers]))
            undo.pop_all()

    def status_descriptors(self) -> Sequence[int]:
        return [self.process.exit_descriptor]

    def begin(self) -> None:
        """It began with its launch."""

    def poll_exit_code(self) -> int | None:
        return self.process.exit_code()

    def abort(self) -> None:
        self.process.kill()

    kill_leftovers = abort

    def finish(self) -> None:
        self.pipes.close(self.process.discard_output)
        self.process.release()


def _feed(pipe: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)
