"""A view: a folder with only what one policy shows of one generation of a codebase."""

import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from agentfense_policies.rules import Level
from agentfense_runtimes import kernel
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import FOLDER, Codebase, Entry, Seen, seen_from_json, to_json
from agentfense_runtimes.workspace.tree import Layer, Readable, Tree, ancestors_of, name_of, parent_of

TREE, STAGE = "tree", "stage"
"""The two folders of a view, and so of an overlay. A sandbox gets only the first."""

_LAYER, _LISTING = "layer", "listing.json"
_FOLDERS_WORTH_A_THREAD = 32


@dataclass(eq=False)
class View:
    folder: Path
    listing: Readable[Seen]
    generation: int
    has_view_files: bool
    beneath: "View | None" = None
    users: int = 0

    @property
    def layers(self) -> list[Path]:
        """The topmost first."""
        return [self.folder / _LAYER, *(self.beneath.layers if self.beneath else ())]


def plan_view(entries: Readable[Entry], placement: Placement) -> tuple[Tree[Seen], dict[str, Level]]:
    """What the view holds, and the level of each of its files."""
    policy = placement.policy
    listing: Tree[Seen] = Tree()
    levels: dict[str, Level] = {}
    listing.put("", Seen(FOLDER, None, protected=not placement.is_open_folder("")))

    def show(path: str, seen: Seen) -> None:
        listing.put(path, seen)
        while path:
            path = parent_of(path)
            folder = listing.get(path)
            if folder is not None and (folder.protected or not seen.protected):
                return
            seen = Seen(FOLDER, entries.get(path), seen.protected or not placement.is_open_folder(path))
            listing.put(path, seen)

    for path in entries.descendants(""):
        entry, level = entries[path], policy.level(path)
        if level is not Level.NONE:
            show(path, Seen(entry.kind, entry, protected=level is not Level.WRITE))
            if entry.kind != FOLDER:
                levels[path] = level
    for path in sorted(policy.write_folders):
        in_the_way = (entries.get(step) for step in (*ancestors_of(path), path))
        if listing.get(path) is None and all(entry is None or entry.kind == FOLDER for entry in in_the_way):
            show(path, Seen(FOLDER, entries.get(path), protected=not placement.is_open_folder(path)))
    return listing, levels


def build_view(folder: Path, codebase: Codebase, placement: Placement) -> View:
    listing, levels = plan_view(codebase.entries, placement)
    (folder / _LAYER / TREE).mkdir(parents=True)
    (folder / _LAYER / STAGE).mkdir(mode=0o700)
    root = os.open(folder / _LAYER / TREE, os.O_PATH)
    try:
        _visit_folders(lambda path: _fill_folder(root, path, listing, levels, placement))
    finally:
        os.close(root)
    store_listing(folder, listing.by_path)
    return View(folder, listing, codebase.generation, has_view_files=Level.VIEW in levels.values())


def store_listing(folder: Path, listing: Mapping[str, Seen | None]) -> None:
    (folder / _LISTING).write_text(to_json(list(listing.items())))


def load_view(folder: Path, beneath: View | None) -> View:
    """A view from before a restart. It serves only to publish what its sandboxes left."""
    listing: Layer[Seen] = Layer(beneath.listing if beneath else Tree())
    for path, row in json.loads((folder / _LISTING).read_bytes()):
        listing.set(path, row and seen_from_json(row))
    return View(folder, listing, generation=-1, has_view_files=True, beneath=beneath)


def _visit_folders(fill: Callable[[str], list[str]]) -> None:
    """Most of the time goes to the kernel, so a large tree is shared with a second thread."""
    pending = deque([""])

    def work() -> None:
        while True:
            try:
                path = pending.pop()
            except IndexError:
                return
            pending.extend(fill(path))

    while 0 < len(pending) < _FOLDERS_WORTH_A_THREAD:
        pending.extend(fill(pending.popleft()))
    if pending:
        with ThreadPoolExecutor(1) as thread:
            helper = thread.submit(work)
            work()
            helper.result()


def _fill_folder(
    root: int, path: str, listing: Tree[Seen], levels: dict[str, Level], placement: Placement
) -> list[str]:
    subfolders = []
    descriptor = kernel.open_beneath(root, path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for child in listing.children(path):
            entry = listing.by_path[child].entry
            if entry is None or entry.kind == FOLDER:
                os.mkdir(name_of(child), dir_fd=descriptor)
                subfolders.append(child)
            else:
                placement.make_file(descriptor, name_of(child), entry, levels[child])
        seen = listing.by_path[path]
        placement.own_folder(descriptor, path, seen.entry, protected=seen.protected)
        if seen.entry:
            os.utime(descriptor, ns=(seen.entry.mtime_ns, seen.entry.mtime_ns))
    finally:
        os.close(descriptor)
    return subfolders
