"""A shell session: commands take turns in one shell."""

import threading
import time
from collections.abc import Callable

from agentfense_proto.errors import SessionBusyError, SessionClosedError
from agentfense_runtimes.execution import Execution, Interruption
from agentfense_runtimes.session_shell import SessionShell

StartExecution = Callable[[SessionShell, float, bool, Callable[[], None]], Execution]


class Session:
    def __init__(self, identifier: str, shell: SessionShell, start: StartExecution) -> None:
        self.id = identifier
        self._shell = shell
        self._start = start
        self._turn = threading.Condition()
        self._running: Execution | None = None
        self._closed_at: int | None = None

    def is_open(self) -> bool:
        """As far as is known, without asking the shell."""
        return self._closed_at is None and not self._shell.is_closed

    def closed_at(self) -> int | None:
        with self._turn:
            if self._closed_at is None and self._running is None and self._shell.has_exited():
                self._closed_at = time.time_ns()
                self._shell.close()
            return self._closed_at

    def run(self, command: str, timeout: float, *, measure: bool) -> Execution:
        with self._turn:
            if not self._turn.wait_for(lambda: self._running is None, timeout):
                raise SessionBusyError(session_id=self.id)
            if self.closed_at() is not None:
                raise SessionClosedError(session_id=self.id)
            self._shell.load(command)
            self._running = self._start(self._shell, timeout, measure, self._end_turn)
            return self._running

    def close(self) -> None:
        with self._turn:
            self._closed_at = self._closed_at or time.time_ns()
            running = self._running
        if running is not None:
            running.interrupt(Interruption.SESSION_CLOSED)
        with self._turn:
            self._shell.close()

    def _end_turn(self) -> None:
        with self._turn:
            self._running = None
            self._turn.notify_all()
