"""Decides when the workspaces of one codebase publish and catch up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agentfense_runtimes.workspace.workspace import SandboxEndedError, Workspace


class Sharing:
    """A workspace is dirty once a command ran in it, and while any process lives. It is published only
    when someone else is about to look, so a command's cost does not grow with what was written before it.
    """

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        self.lock = lock or threading.RLock()
        self._dirty: set[Workspace] = set()
        self._sweeps = (0.0, 0.0)

    @contextmanager
    def published(self, scope: str = "", *, beneath: bool = True) -> Iterator[None]:
        """Holds the lock, with all finished work on that path in the codebase."""
        with self.lock:
            self._publish(list(self._dirty), scope, beneath)
            yield

    @contextmanager
    def command_in(self, workspace: Workspace) -> Iterator[None]:
        """Surrounds a command, which starts from everyone's finished work."""
        command = object()
        with self.lock:
            if workspace.is_closed:
                raise SandboxEndedError
            others = [other for other in self._dirty if other is not workspace]
            # Where commands overlapped, this workspace's work may be the older, and must go first.
            if workspace in self._dirty and any(
                _order(other) > _order(workspace) and other.may_have_changes() for other in others
            ):
                others.append(workspace)
            self._publish(others)
            workspace.catch_up(is_dirty=workspace in self._dirty)
            workspace.keep_enterable()
            workspace.commands_under_way.add(command)
            self._dirty.add(workspace)
        try:
            yield
        finally:
            workspace.last_command_end = time.monotonic()
            workspace.commands_under_way.remove(command)

    def publish_finished(self) -> None:
        """So that work which nobody has looked at still reaches the store, and survives a power cut."""
        with self.lock:
            # Only after a quiet spell, so that no command waits for this.
            earlier, self._sweeps = self._sweeps, (self._sweeps[1], time.monotonic())
            ends = [
                time.monotonic() if each.commands_under_way else each.last_command_end for each in self._dirty
            ]
            if ends and earlier[0] <= max(ends) < earlier[1]:
                self._publish(list(self._dirty))

    def mark_dirty(self, workspace: Workspace) -> None:
        with self.lock:
            self._dirty.add(workspace)

    def leave(self, workspace: Workspace, *, discard_changes: bool) -> None:
        """Publishes a workspace whose processes are gone, after those that finished before it."""
        with self.lock:
            if workspace in self._dirty and not discard_changes:
                finished = (False, workspace.last_command_end)
                self._publish([other for other in self._dirty if _order(other) < finished])
                workspace.publish()
            self._dirty.discard(workspace)

    def _publish(self, workspaces: list[Workspace], scope: str = "", beneath: bool = True) -> None:
        for workspace in sorted(workspaces, key=_order):
            was_busy = workspace.is_busy()
            workspace.publish(scope, beneath=beneath)
            if not scope and beneath and not was_busy:
                self._dirty.discard(workspace)


def _order(workspace: Workspace) -> tuple[bool, float]:
    """Whose writes may be the newest goes last, and so wins."""
    return workspace.is_busy(), workspace.last_command_end
