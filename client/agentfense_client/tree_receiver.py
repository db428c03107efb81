"""Writes a downloaded tree. Its names and links come from a sandbox, so none may lead outside."""

import itertools
import os
import re
import secrets
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agentfense_client.tree_sender import Progress
from agentfense_client.types import Transfer
from agentfense_proto.codebase_pb2 import TreeEntry
from agentfense_proto.errors import DownloadError

# On Windows these mean a drive, a stream, a device, a separator, or another spelling of a name.
_SPECIAL_ON_WINDOWS = re.compile(
    r'[\\:*?"<>|\0-\x1f]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)


class _Incoming(NamedTuple):
    file: BinaryIO
    staged: str
    target: str
    entry: TreeEntry


class TreeReceiver:
    """Each file appears whole or not at all. Symlinks come last, so nothing is written through one."""

    def __init__(self, destination: str | os.PathLike[str], source: str, progress: Progress | None) -> None:
        self.transfer = Transfer()
        self._root = os.path.realpath(destination)
        self._own_name = source.rstrip("/").rpartition("/")[2] or "."
        self._destination = os.fspath(destination)
        self._is_spelled_as_folder = self._destination.endswith(("/", os.sep))
        self._progress = progress
        self._writing = threading.Lock()
        self._is_abandoned = False
        self._real_folders: set[str] = set()
        self._folders: list[tuple[str, TreeEntry]] = []
        self._symlinks: list[tuple[str, TreeEntry]] = []
        self._incoming: _Incoming | None = None

    def add(self, entries: Iterable[TreeEntry], is_last: bool) -> None:
        try:
            for entry in entries:
                self._unless_abandoned(partial(self._add, entry))
            if is_last:
                self._unless_abandoned(self._finish)
        except OSError as error:
            raise DownloadError(file_path=str(error.filename or self._root), details=error.strerror) from None
        if self._progress:
            self._progress(self.transfer)

    def abandon(self) -> None:
        """May be called while another thread is in `add`. Nothing is written afterwards."""
        with self._writing:
            self._is_abandoned = True
            incoming, self._incoming = self._incoming, None
        if incoming:
            with suppress(OSError):
                incoming.file.close()
            os.unlink(incoming.staged)

    def _unless_abandoned(self, step: Callable[[], None]) -> None:
        with self._writing:
            if not self._is_abandoned:
                step()

    def _add(self, entry: TreeEntry) -> None:
        if entry.kind != TreeEntry.KIND_MORE_DATA:
            self._complete_file()
            path = entry.path.decode(errors="surrogateescape")
            if entry.kind == TreeEntry.KIND_FOLDER:
                self._folders.append((self._folder(path), entry))
            elif entry.kind == TreeEntry.KIND_SYMLINK:
                self._symlinks.append((path, entry))
            elif entry.kind == TreeEntry.KIND_FILE:
                target = self._place_for(path)
                staged = _staged_beside(target)
                self._incoming = _Incoming(open(staged, "xb"), staged, target, entry)  # noqa: SIM115
            else:
                self.transfer.skipped[path] = "the sandbox's rules do not let it be read"
        if self._incoming:
            self.transfer.bytes += self._incoming.file.write(entry.data)

    def _complete_file(self) -> None:
        if incoming := self._incoming:
            incoming.file.close()
            _set_mode_and_time(incoming.staged, incoming.entry, 0o400)
            os.replace(incoming.staged, incoming.target)
            self._incoming = None
            self.transfer.files += 1

    def _finish(self) -> None:
        self._complete_file()
        if not self.transfer.files:
            self._folder("")
        for path, entry in self._symlinks:
            self._symlink(path, entry)
        for folder, entry in reversed(self._folders):
            _set_mode_and_time(folder, entry, 0o700)

    def _symlink(self, path: str, entry: TreeEntry) -> None:
        link = self._place_for(path)
        target = entry.data.decode(errors="surrogateescape")
        # After a name that is, or later becomes, a link, ".." could lead anywhere.
        climbs_late = ".." in itertools.dropwhile(
            lambda name: name in ("..", "."), re.split(r"[/\\]", target)
        )
        reached = Path(os.path.realpath(os.path.join(os.path.dirname(link), target)))
        if climbs_late or os.path.isabs(target) or not reached.is_relative_to(self._root):
            self.transfer.skipped[path] = "it is a symlink that may lead outside the destination"
            return
        staged = _staged_beside(link)
        try:
            os.symlink(target, staged)
            os.replace(staged, link)
        except OSError as error:
            with suppress(FileNotFoundError):
                os.unlink(staged)
            self.transfer.skipped[path] = f"the symlink cannot be made: {error.strerror}"

    def _place_for(self, path: str) -> str:
        if not path:  # The download is of one file.
            if self._is_spelled_as_folder or os.path.isdir(self._root):
                return self._place_for(self._own_name)
            if os.path.exists(self._destination) and not os.path.isfile(self._destination):
                raise DownloadError(
                    file_path=self._destination, details="It is a device, a pipe or a socket."
                )
            return self._root
        folder, slash, name = path.rpartition("/")
        if slash and not folder:
            raise DownloadError(file_path=path, details="It is an absolute path.")
        return os.path.join(self._folder(folder), checked_name(name, path))

    def _folder(self, path: str) -> str:
        """Makes it, through real folders only."""
        location = self._root
        if location not in self._real_folders:
            os.makedirs(location, exist_ok=True)
            self._real_folders.add(location)
        for name in path.split("/") if path else ():
            location = f"{location}{os.sep}{name}"
            if location not in self._real_folders:
                checked_name(name, path)
                with suppress(FileExistsError):
                    os.mkdir(location)
                status = os.lstat(location)
                if not stat.S_ISDIR(status.st_mode) or getattr(status, "st_reparse_tag", False):
                    raise DownloadError(
                        file_path=path, details=f"{location} is a file or a link, not a folder."
                    )
                self._real_folders.add(location)
        return location


def _staged_beside(target: str) -> str:
    return os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.part")


def checked_name(name: str, path: str) -> str:
    if name in ("", ".", "..") or "\0" in name or (os.name == "nt" and _SPECIAL_ON_WINDOWS.search(name)):
        raise DownloadError(file_path=path, details=f"{name!r} is not a plain name on this system.")
    return name


def _set_mode_and_time(path: str, entry: TreeEntry, always: int) -> None:
    """The user can always read it, and no one else may write it."""
    os.chmod(path, entry.mode & 0o755 | always)
    os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
