"""Decides whether the rules refuse an operation. What they do not refuse is left to the kernel."""

import os
from collections.abc import Callable, Iterator

from agentfense_policies.policy import Decision, Policy
from agentfense_policies.rules import Level
from agentfense_runtimes import kernel, layout
from agentfense_runtimes.denial import Denial
from agentfense_runtimes.gate.calls import OPEN_FLAGS_THAT_CHANGE
from agentfense_runtimes.gate.resolve import Resolved

_WORKSPACE_PREFIX = layout.WORKSPACE + "/"
_WITHOUT_RULES = tuple(f"{folder}/" for folder in (layout.TMP, layout.HOME, layout.CHANNELS, "/dev", "/proc"))
_ON_DISK = (_WORKSPACE_PREFIX, f"{layout.TMP}/", f"{layout.HOME}/")
_CHANGING = sum(OPEN_FLAGS_THAT_CHANGE)
_RENAME_EXCHANGE = 2
OUTSIDE_REASON = f"only {layout.WORKSPACE}, {layout.TMP} and {layout.HOME} can be written"


def is_outside(path: str) -> bool:
    return not f"{path}/".startswith((_WORKSPACE_PREFIX, *_WITHOUT_RULES))


class DiskFullError(Exception):
    """The sandbox may remove files, but not write."""


class Judge:
    def __init__(self, policy: Policy, root: int, is_full: Callable[[], bool]) -> None:
        self._is_full = is_full
        self.policy = policy
        self.root = root

    def open(self, target: Resolved, flags: int) -> Denial | None:
        if flags & os.O_TMPFILE == os.O_TMPFILE and self._is_full():
            raise DiskFullError
        if flags & os.O_PATH or flags & os.O_DIRECTORY:  # O_TMPFILE includes O_DIRECTORY, and makes no name.
            return None
        if not flags & _CHANGING:
            return self._read(target)
        if not target.exists:
            return self._change("create", target) if flags & os.O_CREAT else None
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return None
        return self._change("write", target) if flags & _CHANGING & ~os.O_CREAT else self._read(target)

    def create(self, target: Resolved) -> Denial | None:
        """`mkdir -p` counts on EEXIST."""
        return None if target.exists else self._change("create", target)

    def alter(self, operation: str, target: Resolved) -> Denial | None:
        """A hidden file stays a plain ENOENT."""
        return self._change(operation, target) if target.exists else None

    def link(self, source: Resolved, target: Resolved) -> Denial | None:
        if not source.exists:
            return None
        protected = source.path.startswith(_WORKSPACE_PREFIX) and self._change("link", source)
        return protected or self.create(target)

    def rename(self, source: Resolved, target: Resolved, flags: int) -> Denial | None:
        if not source.exists:
            return None
        return (
            self._change("rename", source)
            or self._change("write" if target.exists else "create", target)
            or self._carry(source, target)
            or (self._carry(target, source) if flags & _RENAME_EXCHANGE else None)
        )

    def _change(self, operation: str, target: Resolved) -> Denial | None:
        path = target.path
        if operation in ("create", "write") and path.startswith(_ON_DISK) and self._is_full():
            raise DiskFullError
        if path.startswith(_WORKSPACE_PREFIX):
            inside = path.removeprefix(_WORKSPACE_PREFIX)
            if self.policy.level(inside) is Level.WRITE:
                return None
            return _refused(operation, target, self.policy.decide(inside), Level.WRITE)
        return Denial(operation, path, OUTSIDE_REASON, target.as_written) if is_outside(path) else None

    def _read(self, target: Resolved) -> Denial | None:
        if not target.exists or not target.path.startswith(_WORKSPACE_PREFIX):
            return None
        inside = target.path.removeprefix(_WORKSPACE_PREFIX)
        if self.policy.level(inside) is not Level.VIEW or self._owner_if_folder(target.path) is not None:
            return None
        return _refused("read", target, self.policy.decide(inside), Level.READ)

    def _carry(self, source: Resolved, target: Resolved) -> Denial | None:
        """A renamed folder carries its children to new names."""
        if not (source.path.startswith(_WORKSPACE_PREFIX) and target.path.startswith(_WORKSPACE_PREFIX)):
            return None
        owner = self._owner_if_folder(source.path)
        if owner is None:
            return None
        old, new = (side.path.removeprefix(_WORKSPACE_PREFIX) for side in (source, target))
        # A folder that holds anything protected is root's.
        if owner != 0 and self.policy.treats_alike(old, new):
            return None
        for child in self._descendants(source.path):
            for operation, side, folder in (("rename", source, old), ("create", target, new)):
                decision = self.policy.decide(folder + child)
                if decision.level is not Level.WRITE:
                    reason = f"it would move {folder}{child}, where {decision.reason}"
                    return _refused(operation, side, decision, Level.WRITE)._replace(reason=reason)
        return None

    def _owner_if_folder(self, path: str) -> int | None:
        try:
            folder = kernel.open_in_root(self.root, path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        except NotADirectoryError:
            return None
        try:
            return os.fstat(folder).st_uid
        finally:
            os.close(folder)

    def _descendants(self, top: str) -> Iterator[str]:
        pending = [""]
        while pending:
            folder = pending.pop()
            descriptor = kernel.open_in_root(self.root, top + folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                children = [
                    (entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(descriptor)
                ]
            finally:
                os.close(descriptor)
            for name, is_folder in children:
                yield f"{folder}/{name}"
                if is_folder:
                    pending.append(f"{folder}/{name}")


def _refused(operation: str, target: Resolved, decision: Decision, needed: Level) -> Denial:
    needs = needed.name.lower() if decision.ask >= needed else ""
    return Denial(operation, target.path, decision.reason, target.as_written, decision.pattern, needs=needs)
