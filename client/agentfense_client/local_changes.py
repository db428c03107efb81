"""Writes a sandbox's changes into the folder that it came from, but never over the user's own edits."""

import hashlib
import os
import posixpath
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentfense_client.local_tree import IgnoredPaths
from agentfense_client.tree_receiver import TreeReceiver, checked_name
from agentfense_client.types import Transfer
from agentfense_proto.codebase_pb2 import TreeEntry
from agentfense_proto.errors import ConflictError, DownloadError
from agentfense_proto.git_paths import is_gits_own

_NOTHING, _FOLDER = "", "folder"


class _Step(NamedTuple):
    before: str
    after: str
    keeps_mode: bool


class LocalChanges:
    """All is received into a hidden folder and checked first, so what is left to fail is a few renames."""

    def __init__(self, root: Path, named: Iterable[str], applied: dict[str, str]) -> None:
        """A path that is `named` is written even if it is ignored."""
        self._root, self._applied, self._ignored = root, applied, IgnoredPaths(root)
        self._named = {posixpath.normpath(path.removeprefix("/workspace/").lstrip("/")) for path in named}
        self._stage = tempfile.TemporaryDirectory(prefix=".agentfense-", dir=root)
        self._receiver = TreeReceiver(self._stage.name, "", None)
        self._steps: dict[str, _Step] = {}
        self._skipped = self._receiver.transfer.skipped
        self._left_out: set[str] = set()
        self._is_wanted = False

    def close(self) -> None:
        self._receiver.abandon()
        self._stage.cleanup()

    def receive(self, entries: Iterable[TreeEntry], is_last: bool) -> None:
        self._receiver.add(self._with_content(entries), is_last)

    def write(self) -> Transfer:
        transfer, steps, conflicts = Transfer(skipped=self._skipped), {}, []
        for path in self._wanted_paths():
            step = self._steps[path]
            after = (
                step.after if step.after in (_NOTHING, _FOLDER) else _state_of(Path(self._stage.name, path))
            )
            expected, state = self._applied.get(path, step.before), self._local_state(path)
            if after in (expected, state):
                transfer.unchanged += after not in (_NOTHING, _FOLDER)
                self._applied[path] = after
            elif state == expected:
                steps[path] = step._replace(before=state, after=after)
            else:
                conflicts.append(path)
        conflicts += [path for path, step in steps.items() if step.after and self._is_obstructed(path, steps)]
        if conflicts:
            hint = "Nothing was written. Leave those paths out, or merge them yourself from the diff."
            raise ConflictError.naming(sorted(conflicts), f"The folder {self._root}", hint=hint)
        try:
            for path in sorted(steps, reverse=True):
                self._make_way(path, steps[path], transfer)
            for path in sorted(steps):
                self._place(path, steps[path], transfer)
        except OSError as error:
            details = f"{error.strerror}. Some changes were written: mend the cause, and apply again."
            raise DownloadError(file_path=str(error.filename), details=details) from None
        return transfer

    def _wanted_paths(self) -> Iterator[str]:
        for path, step in self._steps.items():
            if step.after.startswith("link "):
                reached = os.path.realpath((self._root / path).parent / step.after.removeprefix("link "))
                if not Path(reached).is_relative_to(self._root):
                    self._skipped[path] = "it is a symlink that leads outside the folder"
                if path in self._skipped:
                    self._left_out.add(step.after)
        for path, step in self._steps.items():
            is_moved_away = step.before in self._left_out or any(
                each in self._skipped for each in _folders_above(path)
            )
            if not step.after and step.before != _FOLDER and is_moved_away:
                self._skipped[path] = "it stays, since what takes its place is left out"
            if path not in self._skipped:
                yield path

    def _with_content(self, entries: Iterable[TreeEntry]) -> Iterator[TreeEntry]:
        for entry in entries:
            if entry.kind != TreeEntry.KIND_MORE_DATA:
                self._is_wanted = self._plan(entry) and entry.kind in (
                    TreeEntry.KIND_FILE,
                    TreeEntry.KIND_SYMLINK,
                )
            if self._is_wanted:
                yield entry

    def _plan(self, entry: TreeEntry) -> bool:
        path = entry.path.decode(errors="surrogateescape")
        for name in path.split("/"):
            checked_name(name, path)
        before = _state_in(entry.before) if entry.HasField("before") else _NOTHING
        if is_gits_own(path):  # A hook or a setting there would run as the user, and is in no diff.
            self._skipped[self._outermost_of_git(path)] = "it is git's own"
        elif (top := self._ignored.cause(path, entry.kind == TreeEntry.KIND_FOLDER)) and not self._is_named(
            path, top
        ):
            self._skipped[top] = "it is ignored"
        else:
            self._steps[path] = _Step(
                before, _state_in(entry), before.startswith("file") and entry.mode == entry.before.mode
            )
            return True
        if entry.size:
            self._left_out.update(_file_state(entry.sha256, mode) for mode in (0, 0o100))
        return False

    def _is_named(self, path: str, ignored: str) -> bool:
        return any(
            each in self._named and len(each) >= len(ignored) for each in (*_folders_above(path), path)
        )

    def _outermost_of_git(self, path: str) -> str:
        while is_gits_own(parent := posixpath.dirname(path)):
            path = parent
        return path

    def _local_state(self, path: str) -> str:
        """What lies behind a symlink is not in the folder."""
        is_inside = all(_is_real_folder(self._root / folder) for folder in _folders_above(path))
        return _state_of(self._root / path) if is_inside else _NOTHING

    def _is_obstructed(self, path: str, steps: dict[str, _Step]) -> bool:
        for folder in _folders_above(path):
            if (
                folder not in steps
                and os.path.lexists(self._root / folder)
                and not _is_real_folder(self._root / folder)
            ):
                return True
            if not _is_real_folder(self._root / folder):
                break
        inside = (self._root / path).rglob("*") if steps[path].before == _FOLDER else ()
        return any(each.relative_to(self._root).as_posix() not in steps for each in inside)

    def _make_way(self, path: str, step: _Step, transfer: Transfer) -> None:
        if step.before == _FOLDER:
            with suppress(OSError):  # It stays for what the sandbox never had.
                (self._root / path).rmdir()
        elif step.before and step.after in (_NOTHING, _FOLDER):
            (self._root / path).unlink()
            transfer.removed += 1
        if not step.after:
            self._applied[path] = _NOTHING

    def _place(self, path: str, step: _Step, transfer: Transfer) -> None:
        if not step.after:
            return
        target, staged = self._root / path, Path(self._stage.name, path)
        for folder in (*_folders_above(path), *[path] * (step.after == _FOLDER)):
            # Checked again, since on some file systems a link that was just made answers to other spellings.
            if not _is_real_folder(self._root / folder):
                (self._root / folder).mkdir()
        if step.after != _FOLDER:
            if not staged.is_symlink():
                os.utime(staged)  # So that make rebuilds.
                if step.keeps_mode and step.before.startswith("file"):
                    staged.chmod(target.stat().st_mode & 0o777)
            transfer.files, transfer.bytes = transfer.files + 1, transfer.bytes + staged.lstat().st_size
            staged.replace(target)
        self._applied[path] = step.after


def _folders_above(path: str) -> list[str]:
    return [path[:index] for index, letter in enumerate(path) if letter == "/"]


def _is_real_folder(path: Path) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.lstat()
        return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", False)
    return False


def _file_state(digest: bytes, mode: int) -> str:
    return f"file {digest.hex()}{' executable' * bool(mode & 0o100 and os.name == 'posix')}"


def _state_in(entry: TreeEntry) -> str:
    if entry.kind == TreeEntry.KIND_FILE:
        return _file_state(entry.sha256, entry.mode)
    if entry.kind == TreeEntry.KIND_SYMLINK:
        return f"link {entry.data.decode(errors='surrogateescape')}"
    return _FOLDER if entry.kind == TreeEntry.KIND_FOLDER else _NOTHING


def _state_of(path: Path) -> str:
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return _NOTHING
    if stat.S_ISREG(mode):
        with path.open("rb") as file:
            return _file_state(hashlib.file_digest(file, "sha256").digest(), mode)
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path).replace(os.sep, '/')}"
    return _FOLDER if stat.S_ISDIR(mode) else "special"
