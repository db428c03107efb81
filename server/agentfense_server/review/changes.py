"""What an isolated sandbox has changed, and the keeping or dropping of it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_proto.errors import ConflictError
from agentfense_runtimes.workspace.records import FOLDER, Entry, fitted
from agentfense_runtimes.workspace.tree import Readable, ancestors_of
from agentfense_server.serving.api import wire_text
from agentfense_server.store import branches, codebase_files
from agentfense_server.store.codebase import Codebase


class Change(NamedTuple):
    """Of a file or a symlink. Folders follow from those, as in git."""

    path: str
    before: Entry | None
    after: Entry | None
    old_path: str = ""


class ChangeSet:
    """Needs the codebase's lock, with the sandbox's work published. It holds nothing that the rules do not let be read."""

    def __init__(
        self,
        head: Codebase,
        base: Codebase,
        policy: Policy,
        paths: Collection[str] | None,
        also: Iterable[str] = (),
    ) -> None:
        """Paths in `also` count as changed in any case."""
        self._head, self._base = head, base
        differing = {
            path
            for path, entry in branches.differences(base, head).items()
            if not _alike(entry, base.entries.get(path))
        }
        self.paths = {path for path in differing.union(also) if path and policy.level(path) >= Level.READ}
        """With those of folders."""
        self.changes = []
        for change in _with_renames(
            Change(path, _file(base.entries, path), _file(head.entries, path)) for path in sorted(differing)
        ):
            ends = {change.path, change.old_path or change.path}
            if not ends <= self.paths:  # Half of a rename that a fork inherits would lose the file.
                self.paths -= ends
            elif change.before or change.after:
                self.changes.append(change)
        self.unmatched: list[str] = []
        if paths is not None:
            self._keep_only(paths)

    def commit(self, sandbox_id: str) -> None:
        self.refuse_unmatched()
        codebase, before = self._head.root, self._base.entries.get
        wanted = {path: self._head.entries.get(path) for path in self.paths}
        conflicts, needed = [], {}
        for path, entry in wanted.items():
            current = codebase.entries.get(path)
            if _alike(current, before(path)) or (_is_folder(current) and _is_folder(before(path))):
                needed[path] = entry
            elif not _alike(current, entry) and not (_is_folder(current) and _is_folder(entry)):
                conflicts.append(path)
        changes, obstructed = fitted(codebase.entries, needed)
        if conflicts := sorted(map(wire_text, conflicts + [each.path for each in obstructed])):
            raise ConflictError.naming(conflicts, "The codebase", codebase_id=codebase.id)
        codebase.check_room_for(codebase.growth_by(changes))
        settled, _ = fitted(self._base.entries, wanted)
        codebase.commit({}, sandbox_id=sandbox_id, copies={codebase: changes, self._base: settled})

    def discard(self, sandbox_id: str) -> None:
        self.refuse_unmatched()
        changes, obstructed = fitted(
            self._head.entries, {path: self._base.entries.get(path) for path in self.paths}
        )
        if obstructed:
            cause = "files that the sandbox cannot see are in its way"
            raise codebase_files.invalid_path(
                self._head, wire_text(obstructed[0].path), cause, "Leave it out."
            )
        self._head.commit({}, sandbox_id=sandbox_id, copies={self._head: changes})

    def _keep_only(self, written: Collection[str]) -> None:
        """A rename goes as one, and a path takes the folders along that it needs."""
        tops = {codebase_files.in_workspace(self._head, each) for each in written}
        matched, chosen = set(), set()
        for path in self.paths:
            spelled = wire_text(path)
            if hits := tops.intersection(("", spelled, *ancestors_of(spelled))):
                matched |= hits
                chosen.add(path)
        self.unmatched = sorted(tops - matched - {""})
        for change in self.changes:
            if change.old_path and not chosen.isdisjoint(both := (change.path, change.old_path)):
                chosen.update(both)
        for path in list(chosen):
            for ancestor in self.paths.intersection(ancestors_of(path)):
                if not (
                    _is_folder(self._base.entries.get(ancestor))
                    and _is_folder(self._head.entries.get(ancestor))
                ):
                    chosen.add(ancestor)
        # A file cannot take a folder's place, nor give it back, while anything is left in that folder.
        replaced = {path for path in chosen if _file(self._head.entries, path)}
        chosen.update(path for path in self.paths if not replaced.isdisjoint(ancestors_of(path)))
        self.paths = chosen
        self.changes = [
            half
            for change in self.changes
            for half in ([change] if {change.path, change.old_path} <= chosen else _halves(change))
            if half.path in chosen
        ]

    def refuse_unmatched(self) -> None:
        if self.unmatched:
            raise codebase_files.invalid_path(
                self._head,
                self.unmatched[0],
                "the sandbox has no change there",
                "changes() lists those that it has.",
            )


def _alike(one: Entry | None, other: Entry | None) -> bool:
    return one.looks_like(other) if one else other is None


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == FOLDER


def _file(entries: Readable[Entry], path: str) -> Entry | None:
    return None if _is_folder(entry := entries.get(path)) else entry


def _halves(change: Change) -> list[Change]:
    if not change.old_path:
        return [change]
    return [Change(change.path, None, change.after), Change(change.old_path, change.before, None)]


def _with_renames(changes: Iterable[Change]) -> list[Change]:
    """A rename is a removal and an addition of the same content. Empty files are too much alike for that."""
    by_path = {change.path: change for change in changes}
    removed: dict[tuple[int, bytes], list[Change]] = {}
    for change in reversed(by_path.values()):
        if change.before and change.before.size and not change.after:
            removed.setdefault((change.before.kind, change.before.content), []).append(change)
    for change in list(by_path.values()):
        if (
            change.after
            and not change.before
            and (sources := removed.get((change.after.kind, change.after.content)))
        ):
            source = by_path.pop(sources.pop().path)
            by_path[change.path] = change._replace(before=source.before, old_path=source.path)
    return list(by_path.values())
