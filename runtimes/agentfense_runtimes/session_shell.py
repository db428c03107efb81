"""The long-lived shell of a session."""

import itertools
import os
import re
import secrets
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from agentfense_runtimes import layout
from agentfense_runtimes.cgroups import Cgroup
from agentfense_runtimes.channels import Channels
from agentfense_runtimes.confined import Spawn
from agentfense_runtimes.execution import KILLED
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.output_pipes import OutputPipes, Stream
from agentfense_runtimes.polling import poller
from agentfense_runtimes.usage import has_stale_peak

_BASH_OPTIONS = ["--norc", "--noprofile", "--noediting", "+H", "+o", "history"]
_START_PATIENCE_SECONDS = 10
_ABORT_PATIENCE_SECONDS = 3

# A shell that waits for a child does not give up its command on SIGINT unless the child dies of it. A trap
# runs as soon as the child is gone, and a SIGINT from there unwinds to the top level. Between commands it
# must do nothing: bash survives unwinding neither out of its parser, nor out of half-made redirections.
_ABORT_SIGNAL = signal.SIGRTMAX
_IS_IN_COMMAND = '[ -n "${BASH_SOURCE-}" -o -z "${BASH_VERSION-}" ]'
_PRELUDE = f"trap 'if {_IS_IN_COMMAND}; then trap - INT; kill -INT $$; fi' {int(_ABORT_SIGNAL)}\n"
_SETTLING_SECONDS = 0.03  # For the shell to get into a command that it has only just been given.
# The later ones are for a shell that is stopped, or blocked in a builtin.
_ROUNDS_OF_SIGNALS = ([_ABORT_SIGNAL], [signal.SIGCONT, _ABORT_SIGNAL], [signal.SIGINT])
# Under `set -e`, a last `test -f x && y` ends no shell, but the status of the `.` around it would.
_BASH_PRELUDE = (
    "trap '{ [[ ${#BASH_SOURCE[@]} = 0 && $- = *e* ]] && { __errexit=1; set +e; }; :; } 2>&-' RETURN\n"
    "exec 21>&3 22>&4 3>&- 4>&-\n"
)
# Opening the pipes by name costs two calls to the gate. Other shells have no descriptor to spare.
_HELD_PIPES, _HIDE_HELD_PIPES = ">&21 2>&22", "21>&- 22>&-"
# At its prompt, busybox takes a SIGCHLD for the end of input, and `ignoreeof` forgives only 50 in a row.
# So after a command it waits in `read`, which uses up the first line of whatever is sent next.
_SH_PRELUDE = "set -o ignoreeof\n"
_SH_REST = "\\command read -r __wake; "
_REPORT = re.compile(rb"([0-9a-f]{16}) (\d{1,3})\n")
_RESTORE_ERREXIT = '[ -z "${__errexit-}" ] || { __errexit=; set -e; }'


def _report_function(rest: str = "") -> str:
    return f'__report() {{ {_RESTORE_ERREXIT}; \\command echo "$1" "$2"; {rest}return "$2"; }}'


class SessionShell:
    """The shell is interactive, since only that kind outlives a syntax error and a SIGINT.

    Its own stdin and stdout are a control socket, and its prompts go to /dev/null. Each command is a file
    that it sources with all three streams redirected, so no command text is ever read as a control line.
    """

    def __init__(
        self,
        spawn: Spawn,
        uid: int,
        shell: str,
        env: Mapping[str, str],
        channels: Channels,
        new_cgroup: Callable[[], Cgroup],
    ) -> None:
        self.is_closed = self._given_up = False
        self._uid, self._channels, self._new_cgroup = uid, channels, new_cgroup
        self._script = channels.new_path()
        self._token, self._received, self._began = "", b"", 0.0
        self._is_bash = os.path.basename(shell) == "bash"
        self._holds_pipes = self._is_bash
        options = _BASH_OPTIONS if self._is_bash else []
        with ExitStack() as undo:
            self.pipes = self._new_pipes()
            undo.callback(self.pipes.close)
            self._control, theirs = socket.socketpair()
            undo.enter_context(self._control)
            with theirs, open(os.devnull, "wb") as null:
                streams = [
                    theirs.fileno(),
                    theirs.fileno(),
                    null.fileno(),
                    *self.pipes.writers * self._is_bash,
                ]
                self.process = spawn(Program([shell, *options, "-i"], env, layout.WORKSPACE, streams))
            undo.pop_all()
        self._control.setblocking(False)

    def answers(self) -> bool:
        """False if the program is no POSIX shell."""
        own = f"{_BASH_PRELUDE}{_report_function()}; readonly -f __report\n" if self._is_bash else _SH_PRELUDE
        self._send(f"{_PRELUDE}{own}__status=0\n")
        return self._await_report(_START_PATIENCE_SECONDS)

    def has_exited(self) -> bool:
        return self.is_closed or self.process.exit_code() is not None

    def load(self, command: str) -> None:
        self._channels.write(self._script, command.encode())
        self.process.gate.take_denials()  # Those of background jobs, between commands.
        groups = self.process.cgroups
        # Earlier jobs stay behind, out of reach of this command's timeout.
        if groups[-1].task_count() > 1 or has_stale_peak(groups[-1]):
            for emptied in [group for group in groups if group.task_count() == 0]:
                emptied.remove()
                groups.remove(emptied)
            groups.append(self._new_cgroup())
            if not self.has_exited():
                groups[-1].add(self.process.pid)

    def status_descriptors(self) -> Sequence[int]:
        return [self._control.fileno(), self.process.exit_descriptor]

    def begin(self) -> None:
        self._began = time.monotonic()
        stdout, stderr = map(self._pipe_path, Stream)
        outputs = _HELD_PIPES if self._holds_pipes else f">|{stdout} 2>|{stderr}"
        self._send(
            f"\n\\command . {self._script} </dev/null {outputs} {_HIDE_HELD_PIPES * self._is_bash}; __status=$?\n",
            rest="" if self._is_bash else _SH_REST,
        )

    def poll_exit_code(self) -> int | None:
        with suppress(BlockingIOError, ConnectionError):
            self._received = self._received[-64:] + self._control.recv(65536)
        for token, exit_code in _REPORT.findall(self._received):
            if token.decode() == self._token:
                return int(exit_code)
        return self.process.exit_code()

    def abort(self) -> None:
        time.sleep(max(self._began + _SETTLING_SECONDS - time.monotonic(), 0))
        deadline = time.monotonic() + _ABORT_PATIENCE_SECONDS
        for signals in itertools.cycle(_ROUNDS_OF_SIGNALS):
            if time.monotonic() > deadline or self.has_exited():
                break
            for number in signals:
                self.process.send_signal(number)
            self.kill_leftovers()
            # A `read` and a signal that is still pending each cost the shell a line, but not the report.
            self._send(f":\n:\n__status={KILLED}\n")
            if self._await_report(0.1):
                self.kill_leftovers()
                return
        self._given_up = True
        self.process.kill()

    def kill_leftovers(self) -> None:
        self.process.cgroups[-1].kill(spare=self.process.pid)

    def finish(self) -> None:
        if self._given_up or self.has_exited():
            self.close()
        elif self.process.cgroups[-1].task_count() > 1:  # A job's later output is not the next command's.
            self.pipes.close(self.process.discard_output)
            self.pipes, self._holds_pipes = self._new_pipes(), False
        else:
            self.pipes.reset()

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        try:
            self.process.kill()
        finally:
            self._control.close()
            self.pipes.close()
            for path in (self._script, *map(self._pipe_path, Stream)):
                self._channels.remove(path)
            self.process.release()

    def _send(self, lines: str, rest: str = "") -> None:
        """Follows the lines with a report of `$__status`, which becomes `$?` again, also under `set -e`."""
        self._token = secrets.token_hex(8)
        # Only bash can keep a function from being changed.
        report = "" if self._is_bash else f"{_report_function(rest)}; "
        with suppress(BlockingIOError, ConnectionError):
            # It has exited or hangs, and the caller will see which.
            self._control.sendall(f'{lines}{report}__report {self._token} "${{__status:-0}}" && :\n'.encode())

    def _await_report(self, seconds: float) -> bool:
        poll = poller(*self.status_descriptors())
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0:
            if poll.poll(remaining * 1000) and self.poll_exit_code() is not None:
                return not self.has_exited()
        return False

    def _new_pipes(self) -> OutputPipes:
        return OutputPipes(self._uid, lambda stream: self._channels.make_pipe(self._pipe_path(stream)))

    def _pipe_path(self, stream: Stream) -> str:
        return f"{self._script}.{stream.name.lower()}"
