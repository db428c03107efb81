"""A bash that is launched ahead of its one command, for sandboxes that can have no guest."""

import signal
import socket
from collections.abc import Mapping
from contextlib import suppress

from agentfense_runtimes import layout
from agentfense_runtimes.confined import Confined, Spawn
from agentfense_runtimes.enclosure import BASH
from agentfense_runtimes.guest import waiting_bash
from agentfense_runtimes.launch import Launch
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.polling import is_readable

_SCRIPT_DESCRIPTOR = 3


class Spare(Launch):
    def __init__(self, spawn: Spawn, uid: int, env: Mapping[str, str]) -> None:
        self.script = b""
        self._scripts, theirs = socket.socketpair()

        def spawn_with_scripts(program: Program) -> Confined:
            return spawn(program._replace(streams=[*program.streams, theirs.fileno()]))

        argv = [BASH, "-c", waiting_bash(_SCRIPT_DESCRIPTOR), "bash"]
        with theirs:
            super().__init__(spawn_with_scripts, uid, Program(argv, env, layout.WORKSPACE, []), None, None)

    def wake(self) -> bool:
        """False if another command has killed it, or written to its pipes."""
        self.process.send_signal(signal.SIGCONT)
        return not is_readable(*self.status_descriptors(), *self.pipes.readers)

    def begin(self) -> None:
        with self._scripts, suppress(ConnectionError):  # Its exit code will tell.
            self._scripts.sendall(self.script + b"\0")

    def dismiss(self) -> None:
        self._scripts.close()
        try:
            self.abort()
        finally:
            self.finish()
