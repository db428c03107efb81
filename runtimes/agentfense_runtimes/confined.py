"""A process that was put into a sandbox, together with all that it starts."""

import logging
import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agentfense_runtimes.cgroups import Cgroup
from agentfense_runtimes.gate.listener import Listener
from agentfense_runtimes.launcher import Launched, Program
from agentfense_runtimes.polling import is_readable, poller

log = logging.getLogger(__name__)

_DISCARD_PAUSE_MILLISECONDS = 5  # `yes &` must not keep a server thread busy.


class Confined:
    """Has its own cgroup and gate listener, so kills, counters and denials concern it alone.

    One thread answers its gate calls, and frees everything once its last process is gone and its owner
    has called `release`.
    """

    def __init__(
        self, launched: Launched, cgroup: Cgroup, gate: Listener, on_gone: Callable[["Confined"], None]
    ) -> None:
        self.pid = launched.pid
        self.exit_descriptor = launched.channel.fileno()
        self.cgroups = [cgroup]
        """The process itself is in the last."""
        self.gate = gate
        self.has_gate = True
        """If not, its listener only tells when its last process is gone."""
        self._launched = launched
        self._on_gone = on_gone
        self._exit_code: int | None = None
        self._released = threading.Event()
        self._discarded: set[int] = set()
        self._pipes = select.epoll()
        self.thread = threading.Thread(target=self._attend, name="gate", daemon=True)

    def exit_code(self) -> int | None:
        if self._exit_code is None and is_readable(self.exit_descriptor):
            self._exit_code = self._launched.exit_code()
        return self._exit_code

    def send_signal(self, number: int) -> None:
        self._launched.send_signal(number)

    def kill(self) -> None:
        for cgroup in self.cgroups[::-1]:
            cgroup.kill()

    def discard_output(self, pipe: int) -> None:
        """Takes over a pipe, so that background processes neither block on it nor get SIGPIPE."""
        self._discarded.add(pipe)
        self._pipes.register(pipe, select.EPOLLIN)

    def release(self) -> None:
        if not self._released.is_set():  # From then on, the thread may be removing the group.
            self.cgroups[0].close_counters()
        self._released.set()

    def _attend(self) -> None:
        try:
            self._serve()
        except Exception:
            log.exception("the gate stopped: its processes are killed")
            self.kill()
        self._released.wait()
        try:
            for descriptor in self._discarded:
                os.close(descriptor)
            self._pipes.close()
            self._launched.close()
            for cgroup in self.cgroups:
                cgroup.remove()
        finally:
            self._on_gone(self)

    def _serve(self) -> None:
        # Only a plain poll lets the kernel wake this thread on the caller's own CPU, which halves a gate call.
        poll = poller(self._launched.listener, self._pipes.fileno())
        resume_at = None
        while True:
            for descriptor, events in poll.poll(resume_at and _DISCARD_PAUSE_MILLISECONDS):
                if descriptor != self._launched.listener:
                    for pipe, _ in self._pipes.poll(0):
                        self._drain(pipe)
                    poll.modify(self._pipes, 0)
                    resume_at = time.monotonic() + _DISCARD_PAUSE_MILLISECONDS / 1000
                elif events & select.POLLIN:
                    self.gate.answer_one()
                elif events & select.POLLHUP:  # No process has this filter any more.
                    return
            if resume_at and time.monotonic() >= resume_at:
                poll.modify(self._pipes, select.POLLIN)
                resume_at = None

    def _drain(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            if not os.read(pipe, 1 << 20):
                self._pipes.unregister(pipe)
                self._discarded.remove(pipe)
                os.close(pipe)


Spawn = Callable[[Program], Confined]
