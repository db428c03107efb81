"""The guest: a waiting shell that runs a command at a fraction of the cost of a launch."""

import fcntl
import os
import shlex
import signal
import socket
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from agentfense_runtimes import layout
from agentfense_runtimes.confined import Spawn
from agentfense_runtimes.enclosure import BASH
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.output_pipes import OutputPipes
from agentfense_runtimes.polling import poller
from agentfense_runtimes.usage import has_stale_peak

MAX_SCRIPT_BYTES = 2048  # bash reads a socket one byte at a time, so a longer script goes through a file.


def waiting_bash(descriptor: int) -> str:
    """The script of a bash that runs what comes on the descriptor, up to a NUL."""
    return (
        f"IFS= read -r -d '' BASH_EXECUTION_STRING <&{descriptor} || exit 126; exec {descriptor}<&-; "
        # It may have been started before that was mounted.
        f"cd {layout.WORKSPACE} || exit 126; unset OLDPWD; "
        'SECONDS=0; eval -- "$BASH_EXECUTION_STRING"'
    )


# A command shares the guest's process group, so `kill 0` reaches the guest. A subshell starts untrapped.
# SIGCONT comes before each command, and a trap would wake the guest for it.
_SURVIVED_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGCONT}
# For a script with no #! line, bash forks and sets itself up anew, with its own $$, in a third of the time of an
# exec. Found in the working folder, the script is called `bash` in its error messages.
_SCRIPT = "bash"
_LOOP = f"""
PATH=; export -n SHLVL
trap : {" ".join(str(int(number)) for number in _SURVIVED_SIGNALS)}
while read -r _; do
    {_SCRIPT} </dev/null >&3 2>&4 3>&- 4>&-
    echo $?
done
"""
_NOTHING_UNREAD = bytes(4)


def guest_programs(env: Mapping[str, str]) -> dict[str, str]:
    """What must be in a sandbox before its first guest, by path."""
    return {f"{layout.CHANNELS}/{_SCRIPT}": f"PATH={shlex.quote(env['PATH'])}; {waiting_bash(5)}\n"}


def guest_script(command: str, env: Mapping[str, str], workdir: str) -> str:
    if env:  # Unlike `export`, env takes any name, and gives none a special meaning.
        variables = (f"{name}={value}" for name, value in env.items())
        command = shlex.join(["exec", "/usr/bin/env", "--", *variables, BASH, "-c", "--", command, "bash"])
    if workdir != layout.WORKSPACE:
        command = f"cd -P {shlex.quote(workdir)} || exit 126; unset OLDPWD; eval -- {shlex.quote(command)}"
    return command


class Guest:
    """A shell that keeps one fresh bash started and waiting for a script, and reports how each one exits.

    It is confined like a command and sits in the commands' cgroup, but outside their pid namespace:
    they cannot see, trace or name it, so its reports are true. It is used again only when its command left
    no process behind.
    """

    def __init__(
        self,
        spawn: Spawn,
        uid: int,
        env: Mapping[str, str],
        on_idle: Callable[["Guest"], bool],
    ) -> None:
        self.script = b""
        self._on_idle = on_idle
        self._reusable = False
        with ExitStack() as undo, ExitStack() as theirs:
            self.pipes = OutputPipes(uid)
            undo.callback(self.pipes.close)
            (self._control, control), (self._scripts, scripts) = socket.socketpair(), socket.socketpair()
            for ours, other in ((self._control, control), (self._scripts, scripts)):
                undo.enter_context(ours)
                theirs.enter_context(other)
            null = theirs.enter_context(open(os.devnull, "wb"))
            streams = [
                control.fileno(),
                control.fileno(),
                null.fileno(),
                *self.pipes.writers,
                scripts.fileno(),
            ]
            self._start_next_bash()
            # With a socket for its input, bash would otherwise run ~/.bashrc, which commands can write.
            self.process = spawn(
                Program([BASH, "--norc", "-c", _LOOP], env, layout.CHANNELS, streams, visible=False)
            )
            undo.pop_all()
        self._disturbed = poller(*self.status_descriptors(), *self.pipes.readers)

    def wake(self) -> bool:
        """False if another command has killed the waiting bash, or written to its pipes."""
        if self._disturbed.poll(0):
            return False
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGCONT)  # One may also have stopped it.
        return True

    def status_descriptors(self) -> Sequence[int]:
        return [self._control.fileno(), self.process.exit_descriptor]

    def begin(self) -> None:
        self._reusable = False
        with suppress(ConnectionError):  # Its exit code will tell.
            self._scripts.sendall(self.script + b"\0")

    def poll_exit_code(self) -> int | None:
        with suppress(BlockingIOError, ConnectionError):
            if report := self._control.recv(16, socket.MSG_DONTWAIT):
                # What a killed bash left unread must not become the start of the next script.
                self._reusable = fcntl.ioctl(self._scripts, termios.TIOCOUTQ, bytes(4)) == _NOTHING_UNREAD
                return int(report)
        self.process.send_signal(signal.SIGCONT)  # A job's `kill -STOP 0` would keep it from reporting.
        exit_code = self.process.exit_code()
        if exit_code is not None:
            self.abort()  # Nothing would report the command's own end.
        return exit_code

    def abort(self) -> None:
        self._reusable = False
        self.process.kill()

    kill_leftovers = abort

    def finish(self) -> None:
        if self._can_be_used_again():
            self.pipes.reset()
            self._start_next_bash()
            if not self._on_idle(self):
                self.dismiss()
        else:
            self._close()

    def dismiss(self) -> None:
        """For a guest that is idle. Its bash exits at the end of its input, unless it was tampered with."""
        try:
            if not self.wake():
                self.process.kill()
        finally:
            self._close()

    def _can_be_used_again(self) -> bool:
        cgroup = self.process.cgroups[-1]
        try:
            return self._reusable and cgroup.task_count() == 1 and not has_stale_peak(cgroup)
        except OSError:  # The server is out of descriptors, and this frees some.
            return False

    def _start_next_bash(self) -> None:
        with suppress(ConnectionError):
            self._control.sendall(b"\n")

    def _close(self) -> None:
        # A job may have stopped the guest, and the end of the pid namespace would not reach it.
        self.process.send_signal(signal.SIGKILL)
        self._control.close()
        self._scripts.close()
        self.pipes.close(self.process.discard_output)
        self.process.release()
