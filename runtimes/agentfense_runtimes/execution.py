"""One command from its start to its outcome, whichever kind of shell runs it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from agentfense_runtimes.cgroups import Cgroup
from agentfense_runtimes.confined import Confined
from agentfense_runtimes.denial import Denial
from agentfense_runtimes.output_pipes import Chunk, OutputPipes
from agentfense_runtimes.polling import poller
from agentfense_runtimes.terminal import Terminal
from agentfense_runtimes.usage import Meter, Usage

KILLED = 137
_RECHECK_SECONDS = 0.5


class Interruption(Enum):
    TIMEOUT = auto()
    CANCELLED = auto()
    TOO_MUCH_OUTPUT = auto()
    DISK_LIMIT = auto()
    SESSION_CLOSED = auto()
    SANDBOX_ENDED = auto()


class Outcome(NamedTuple):
    exit_code: int
    seconds: float
    interruption: Interruption | None
    denials: list[Denial]
    ran_out_of_memory: bool
    ran_out_of_pids: bool
    usage: Usage
    had_gate: bool


class Shell(Protocol):
    process: Confined
    pipes: OutputPipes

    def status_descriptors(self) -> Sequence[int]:
        """One of them is readable when `poll_exit_code` may have an answer."""

    def begin(self) -> None: ...

    def poll_exit_code(self) -> int | None: ...

    def abort(self) -> None:
        """Kills all that the command started and nothing else."""

    def kill_leftovers(self) -> None:
        """The same, for a command that has exited."""

    def finish(self) -> None:
        """The command is over, and its output has been read."""


class _Counters(NamedTuple):
    oom_kills: int
    refused_forks: int


class Execution:
    """Once it has an outcome it no longer touches the shell, however slowly its output is consumed."""

    def __init__(
        self,
        shell: Shell,
        timeout: float,
        *,
        measure: bool,
        sandbox_cgroup: Cgroup,
        sandbox_has_ended: Callable[[], bool],
        on_end: Callable[["Execution"], None],
        refused_before_launch: int | None,
    ) -> None:
        """A launch is already running, in a new cgroup, and may have met a limit by now."""
        self.timeout = timeout
        self.outcome: Outcome | None = None
        self._shell = shell
        self._sandbox_cgroup = sandbox_cgroup
        self._sandbox_has_ended = sandbox_has_ended
        self._on_end = on_end
        self._lock = threading.Lock()
        self._last_chunks: list[Chunk] = []
        self._cgroup = shell.process.cgroups[-1]
        self._counters_before = (
            self._counters() if refused_before_launch is None else _Counters(0, refused_before_launch)
        )
        self._started = time.monotonic()
        self._interrupted = os.eventfd(0)
        try:
            self._meter = Meter(self._cgroup) if measure else None
        except BaseException:
            os.close(self._interrupted)
            raise
        shell.begin()
        self._poll = poller(*shell.pipes.readers, *shell.status_descriptors(), self._interrupted)

    def output(self) -> Iterator[Chunk]:
        """Reads only as fast as it is consumed, so a slow reader holds the command back."""
        while self.outcome is None:
            remaining = self._started + self.timeout - time.monotonic()
            if remaining > 0:
                yield from self._read(self._poll.poll(min(remaining, _RECHECK_SECONDS) * 1000))
            else:
                self.interrupt(Interruption.TIMEOUT)
        yield from self._last_chunks

    def interrupt(self, reason: Interruption) -> None:
        """May be called from any thread, at any time. A command that has already exited is left alone."""
        with self._lock:
            if self.outcome is not None:
                return
            try:
                if (exit_code := self._shell.poll_exit_code()) is not None:
                    self._conclude(exit_code, None)
                    return
                try:
                    self._shell.abort()
                finally:
                    self._conclude(KILLED, reason)
            finally:
                os.eventfd_write(self._interrupted, 1)

    def send_signal(self, number: int) -> None:
        """To every process that the command started. Only for a launch: a guest or session would get it too."""
        with self._lock:
            if self.outcome is None:
                self._cgroup.send_signal(number)

    def resize(self, rows: int, columns: int) -> None:
        if isinstance(terminal := self._shell.pipes, Terminal):
            terminal.resize(rows, columns)

    def close(self) -> None:
        try:
            self.interrupt(Interruption.CANCELLED)
        finally:
            os.close(self._interrupted)

    def _read(self, ready: list[tuple[int, int]]) -> list[Chunk]:
        with self._lock:
            if self.outcome is not None:
                return []
            readers = self._shell.pipes.readers
            chunks = self._shell.pipes.read([descriptor for descriptor, _ in ready if descriptor in readers])
            if (not ready or len(chunks) < len(ready)) and (
                exit_code := self._shell.poll_exit_code()
            ) is not None:
                self._conclude(exit_code, None)
            return chunks

    def _conclude(self, exit_code: int, interruption: Interruption | None) -> None:
        seconds = time.monotonic() - self._started
        before = after = self._counters_before
        usage = Usage()
        try:
            if self._meter:
                usage = self._meter.finish()
            self._last_chunks = self._shell.pipes.read_rest()
            if exit_code != 0 and self._sandbox_has_ended():
                interruption = Interruption.SANDBOX_ENDED
            if exit_code != 0 and interruption is None:
                after = self._counters()
        finally:
            self.outcome = Outcome(
                exit_code,
                seconds,
                interruption,
                self._shell.process.gate.take_denials(),
                ran_out_of_memory=after.oom_kills > before.oom_kills,
                ran_out_of_pids=after.refused_forks > before.refused_forks,
                usage=usage,
                had_gate=self._shell.process.has_gate,
            )
            try:
                if self.outcome.ran_out_of_pids:  # What it left would keep the next command from forking.
                    self._shell.kill_leftovers()
            finally:
                try:
                    self._shell.finish()
                finally:
                    self._on_end(self)

    def _counters(self) -> _Counters:
        # Newer kernels count a refused fork on v2 in the group whose limit was hit, not the forking one.
        refused = self._cgroup.refused_forks()
        if self._cgroup.unified:
            refused += self._sandbox_cgroup.refused_forks()
        return _Counters(self._cgroup.oom_kills(), refused)
