"""A command that is launched on its own, without a guest."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from agentfense_runtimes.confined import Spawn
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.output_pipes import OutputPipes


class Launch:
    """For a command that has input, or whose sandbox has no bash or no pid to spare for a guest."""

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
