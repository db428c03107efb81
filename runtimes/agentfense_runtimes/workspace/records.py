"""What a codebase and a manifest record about a path, and what a workspace needs of its codebase."""

import json
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.tree import Layer, Readable, ancestors_of, parent_of

FILE, FOLDER, SYMLINK = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK
FOLDER_MODE = 0o755
MAX_PATH_BYTES = 4084  # PATH_MAX, less "/workspace/" and the closing NUL.


class Entry(NamedTuple):
    """One version of a path in a codebase."""

    kind: int
    mode: int
    mtime_ns: int
    size: int = 0
    content: bytes = b""
    """A file's SHA-256 (but see `Blobs.add` on holes), or a symlink's target."""
    blob: str = ""

    def looks_like(self, other: "Entry | None") -> bool:
        return other is not None and self._replace(mtime_ns=other.mtime_ns, blob=other.blob) == other


def is_same_version(one: Entry | None, other: Entry | None) -> bool:
    """Each branch has its own name for a blob."""
    return one[:5] == other[:5] if one and other else one is other


Stamp = tuple[int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size


def storable_mtime(status: os.stat_result) -> int:
    """A command can set a time that 64 bits of nanoseconds cannot hold."""
    return min(max(status.st_mtime_ns, 0), 2**63 - 1)


class Seen(NamedTuple):
    """A path as it was when sandbox and codebase last agreed on it."""

    kind: int
    entry: Entry | None
    """None if the codebase does not have it: publish refused it, or a write rule made the folder."""
    protected: bool = False
    """It is root's: its level is below write, or it is a folder that holds something protected."""
    stamp: Stamp | None = None
    """With None, only the content can tell whether it changed."""


Manifest = Layer[Seen]


to_json = json.JSONEncoder(default=bytes.hex, check_circular=False).encode
"""For entries and manifest records, at any depth in lists and tuples."""


def entry_from_json(values: list[Any] | None) -> Entry | None:
    return None if values is None else Entry._make([*values[:4], bytes.fromhex(values[4]), values[5]])


def seen_from_json(values: list[Any]) -> Seen:
    kind, entry, protected, stamp = values
    return Seen(kind, entry_from_json(entry), protected, stamp and tuple(stamp))


class Kept(NamedTuple):
    """A version that does not stand in the codebase, and would otherwise be lost."""

    path: str
    reason: str
    entry: Entry | None


class Codebase(Protocol):
    blobs: Blobs
    generation: int

    @property
    def entries(self) -> Readable[Entry]: ...

    @property
    def parent(self) -> "Codebase | None":
        """For a branch. A parent that is a branch too never changes."""

    def own_paths(self) -> Collection[str]:
        """Where a branch may differ from its parent."""

    def changed_since(self, generation: int) -> list[str] | None:
        """None if that is too long ago to tell."""

    def commit(
        self,
        changes: Mapping[str, Entry | None],
        *,
        sandbox_id: str = "",
        seen: Mapping[str, Seen | None] = ...,
        kept: Sequence[Kept] = (),
    ) -> None:
        """Stores the changes, the sandbox's manifest records and the kept versions: all, or nothing."""


def add_missing_folders(edit: Layer[Entry], path: str, mtime_ns: int) -> str | None:
    """Gives a path its ancestors, or returns the one that is there but is no folder."""
    for ancestor in ancestors_of(path):
        entry = edit.get(ancestor)
        if entry is None:
            edit.set(ancestor, Entry(FOLDER, FOLDER_MODE, mtime_ns))
        elif entry.kind != FOLDER:
            return ancestor
    return None


class Obstacle(NamedTuple):
    path: str
    in_the_way: str
    """An ancestor that is no folder, or something in the folder that a file would replace."""
    is_ancestor: bool


def fitted(
    entries: Readable[Entry], wanted: Mapping[str, Entry | None]
) -> tuple[dict[str, Entry | None], list[Obstacle]]:
    """The changes that leave a valid tree, and those that do not fit. A folder stays while it holds anything."""
    edit, obstacles = Layer(entries), []
    for path in sorted((path for path, entry in wanted.items() if entry is None), reverse=True):
        if not edit.children(path):
            edit.set(path, None)
    for path, entry in sorted(wanted.items()):
        if entry is None:
            continue
        parent = edit.get(parent_of(path))
        if (parent is None or parent.kind != FOLDER) and (
            ancestor := add_missing_folders(edit, path, entry.mtime_ns)
        ):
            obstacles.append(Obstacle(path, ancestor, is_ancestor=True))
        elif entry.kind != FOLDER and (children := edit.children(path)):
            obstacles.append(Obstacle(path, min(children), is_ancestor=False))
        else:
            edit.set(path, entry)
    return edit.changes.by_path, obstacles
