"""A command that is launched on its own, without a guest."""

import os
import select
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress

from agentfense_runtimes.confined import Spawn
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.output_pipes import OutputPipes
from agentfense_runtimes.terminal import Terminal

_RECHECK_MILLISECONDS = 500


class Launch:
    """For a command with input, a terminal or signals, or in a sandbox with no bash or no pid to spare."""

    def __init__(
        self,
        spawn: Spawn,
        uid: int,
        program: Program,
        stdin: Iterable[bytes] | None,
        terminal: Terminal | None,
    ) -> None:
        self._finished = False
        self._stdin = stdin
        self._sink: int | None = None
        with ExitStack() as undo, ExitStack() as theirs:
            self.pipes = terminal or OutputPipes(uid)
            undo.callback(self.pipes.close)
            if terminal:
                self._sink = os.dup(terminal.controller)
                streams = [terminal.device] * 3
            elif stdin is not None:
                source, self._sink = os.pipe()
                theirs.callback(os.close, source)
                os.fchown(source, uid, uid)
                streams = [source, *self.pipes.writers]
            else:
                streams = [theirs.enter_context(open(os.devnull, "rb")).fileno(), *self.pipes.writers]
            if self._sink is not None:
                undo.callback(os.close, self._sink)
                os.set_blocking(self._sink, False)
            self.process = spawn(program._replace(streams=streams, has_terminal=terminal is not None))
            undo.pop_all()
        self._is_terminal = terminal is not None
        if self._sink is not None:
            threading.Thread(target=self._feed, args=[self._sink], name="stdin", daemon=True).start()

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
        self._finished = True
        self.pipes.close(self.process.discard_output)
        self.process.release()

    def _feed(self, sink: int) -> None:
        writable = select.poll()
        writable.register(sink, select.POLLOUT)
        try:
            with suppress(OSError):  # The command has closed its input.
                for chunk in self._stdin or ():
                    rest = memoryview(chunk)
                    # A full terminal gives no error when its reader is gone, so the end is checked for.
                    while rest and not (self._finished and self._is_terminal):
                        try:
                            rest = rest[os.write(sink, rest) :]
                        except BlockingIOError:
                            writable.poll(_RECHECK_MILLISECONDS)
        finally:
            os.close(sink)
