"""Makes, compares and removes the branches of a codebase. All of it needs the codebase's lock."""

import secrets
import time
from collections.abc import Collection, Iterator

from agentfense_runtimes.workspace.records import is_same_version
from agentfense_server.store.codebase import Changes, Codebase
from agentfense_server.store.stored_tree import CodebaseRow

_MAX_DEPTH = 8  # Each level costs a look-up for every path, and a layer in an overlay.


def new_branch(parent: Codebase, role: str) -> Codebase:
    now = time.time_ns()
    values = (f"br_{secrets.token_hex(12)}", role, "", now, now, 0, 0, parent.row.tenant, parent.row.number)
    number = parent.store.database.write(
        "INSERT INTO codebases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values
    )
    return Codebase(parent.store, CodebaseRow(number, *values), parent.blobs, parent)


def pin(codebase: Codebase) -> Codebase:
    """The codebase as it is now, for good."""
    codebase.check_exists()
    return next((each for each in codebase.pins if not each.own_paths()), None) or new_branch(codebase, "pin")


def lineage(branch: Codebase) -> Iterator[Codebase]:
    """From the branch itself to its pin."""
    while branch.parent:
        yield branch
        branch = branch.parent


def frozen_copy(branch: Codebase, sandbox_id: str) -> Codebase:
    _, *ancestors = lineage(branch)
    if not branch.own_paths():
        return ancestors[0]
    if branch.last_copy and branch.last_copy[0] == branch.generation and not branch.last_copy[1].is_deleted:
        return branch.last_copy[1]
    copy = new_branch(ancestors[0 if len(ancestors) < _MAX_DEPTH else -1], branch.row.name)
    copy.commit({}, sandbox_id=sandbox_id, copies={copy: differences(copy, branch)})
    branch.last_copy = (branch.generation, copy)
    return copy


def differences(old: Codebase, new: Codebase) -> Changes:
    """What turns one into the other. They have the same pin."""
    paths = set[str]().union(*(each.own_paths() for each in set(lineage(old)) ^ set(lineage(new))))
    before, after = old.entries.get, new.entries.get
    return {path: entry for path in paths if not is_same_version(entry := after(path), before(path))}


def remove_branches_but(codebase: Codebase, wanted: Collection[Codebase]) -> set[Codebase]:
    unwanted = codebase.branches - {each for branch in wanted for each in lineage(branch)}
    if unwanted:
        numbers = [(each.row.number,) for each in unwanted]
        blobs = [blob for each in unwanted for blob in each.stored_blobs()]
        with codebase.store.database.transaction() as connection:
            connection.executemany("DELETE FROM codebases WHERE number = ?", numbers)
        codebase.branches, codebase.pins = codebase.branches - unwanted, codebase.pins - unwanted
        for each in unwanted:
            each.is_deleted = True
        codebase.store.syncer.after_sync(lambda: codebase.remove_blobs(blobs))
    return unwanted
