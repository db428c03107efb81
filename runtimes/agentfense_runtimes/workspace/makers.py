"""Shares the making of a large tree among processes. Threads would wait for the GIL after each system call."""

import marshal
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from agentfense_runtimes import light_python
from agentfense_runtimes.workspace import making

_MAX_PROCESSES = 4
_ENTRIES_FOR_EACH_PROCESS = 500  # Fewer are made in the time that one takes to start.
_ENTRIES_IN_A_RUN = 200
_PIPE_BYTES = 1 << 20


class Makers:
    def __init__(self, entries: int) -> None:
        """They start up while the tree is being planned."""
        self._processes: list[subprocess.Popen[bytes]] = []
        try:
            for _ in range(
                min(entries // _ENTRIES_FOR_EACH_PROCESS, len(os.sched_getaffinity(0)), _MAX_PROCESSES)
            ):
                self._processes.append(
                    subprocess.Popen(
                        light_python.command_for(making.__name__),
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        pipesize=_PIPE_BYTES,
                        start_new_session=True,  # Ctrl-C is for the server, which lets its calls finish.
                    )
                )
        except BaseException:
            self.close()
            raise

    def begin(self, tree: Path, plans: Iterable[making.FolderPlan], keep_free: int) -> None:
        """Each takes runs of neighbouring folders, so that they seldom meet in one."""
        if not self._processes:
            making.fill_folders(str(tree), list(plans), keep_free)
            return
        inputs = [process.stdin for process in self._processes if process.stdin]
        with suppress(BrokenPipeError):  # It has failed, and `wait` will tell how.
            for pipe, run in zip(cycle(inputs), _runs(plans)):
                marshal.dump(marshal.dumps((str(tree), run, keep_free)), pipe)
                pipe.flush()
        for pipe in inputs:
            with suppress(BrokenPipeError):
                pipe.close()

    def wait(self) -> None:
        for process in self._processes:
            assert process.stdout
            if not (said := process.stdout.readline()):
                raise ChildProcessError(f"a view's maker ended early, with {process.wait()}")
            if number := int(said):
                raise OSError(number, os.strerror(number))

    def close(self) -> None:
        for process in self._processes:
            with suppress(BrokenPipeError), process:
                process.kill()


def _runs(plans: Iterable[making.FolderPlan]) -> Iterator[list[making.FolderPlan]]:
    run, entries = [], 0
    for plan in plans:
        run.append(plan)
        entries += len(plan[1]) + len(plan[2])
        if entries >= _ENTRIES_IN_A_RUN:
            yield run
            run, entries = [], 0
    yield run
