"""Finds where a workspace may differ from its manifest."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from agentfense_runtimes.workspace.overlay import PATH_CHANGED, Overlay, shows_the_view
from agentfense_runtimes.workspace.records import FOLDER, MAX_PATH_BYTES, Manifest, stamp_of
from agentfense_runtimes.workspace.tree import ancestors_of, join, name_of, parent_of


class Differences(NamedTuple):
    gone: list[str]
    """Only paths that the sandbox had. Each folder comes before what it holds, here and in `present`."""
    present: list[tuple[str, os.stat_result]]
    too_deep: list[tuple[str, int]]


def scan(overlay: Overlay, manifest: Manifest, scope: str, *, beneath: bool) -> Differences:
    """Looks at `scope`, its ancestors and, if asked, all beneath it."""
    found = Differences([], [], [])
    way = {parent_of(step): name_of(step) for step in (*ancestors_of(scope), scope) if step}
    pending = [("", True)]
    while pending:
        folder, parent_shows_view = pending.pop()
        if folder == scope and not beneath:
            break
        try:
            with overlay.open(folder) as merged, overlay.open_upper(folder) as upper:
                shows_view = parent_shows_view and (upper is None or shows_the_view(upper))
                names = _candidates(manifest, folder, way.get(folder), merged, upper, shows_view)
                pending += [(path, shows_view) for path in _compare(manifest, folder, merged, names, found)]
        except OSError as error:
            # A process is moving things. It keeps the sandbox dirty, so there will be another scan.
            if error.errno not in PATH_CHANGED:
                raise
    return found


def _candidates(
    manifest: Manifest, folder: str, only: str | None, merged: int, upper: int | None, shows_view: bool
) -> set[str]:
    if only is not None:
        touched = (
            not shows_view
            or join(folder, only) in manifest.changes.by_path
            or (upper is not None and _status(upper, only) is not None)
        )
        return {only} if touched else set()
    if not shows_view:
        return {*os.listdir(merged), *map(name_of, manifest.children(folder))}
    # A file that was published and then removed leaves no trace in the upper folder.
    return {*(() if upper is None else os.listdir(upper)), *map(name_of, manifest.changes.children(folder))}


def _compare(
    manifest: Manifest, folder: str, merged: int, names: set[str], found: Differences
) -> Iterator[str]:
    """Yields the subfolders."""
    for name in names:
        path = join(folder, name)
        status, seen = _status(merged, name), manifest.get(path)
        kind = status and stat.S_IFMT(status.st_mode)
        if seen is not None and seen.kind != kind:
            found.gone.extend((path, *manifest.descendants(path)))
            seen = None
        if status is None:
            continue
        if len(path) > MAX_PATH_BYTES // 4 and len(os.fsencode(path)) > MAX_PATH_BYTES:
            if seen is None:
                found.too_deep.append((path, stat.S_IFMT(status.st_mode)))
        elif kind == FOLDER:
            yield path
            if seen is None or (
                seen.entry and not seen.protected and seen.entry.mode != status.st_mode & 0o777
            ):
                found.present.append((path, status))
        elif seen is None or not (seen.stamp == stamp_of(status) or (seen.protected and status.st_uid == 0)):
            found.present.append((path, status))


def _status(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
