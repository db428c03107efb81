"""A view: a folder with only what one policy shows of one generation of a codebase."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from agentfense_policies.rules import Level
from agentfense_runtimes.workspace.makers import Makers
from agentfense_runtimes.workspace.making import FolderPlan
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import FOLDER, Codebase, Entry, Seen, seen_from_json, to_json
from agentfense_runtimes.workspace.tree import Layer, Readable, Tree, ancestors_of, name_of, parent_of

TREE, STAGE = "tree", "stage"
"""The two folders of a view, and so of an overlay. A sandbox gets only the first."""

_LAYER, _LISTING = "layer", "listing.json"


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
    with closing(Makers(len(codebase.entries))) as makers:
        listing, levels = plan_view(codebase.entries, placement)
        (folder / _LAYER / TREE).mkdir(parents=True)
        (folder / _LAYER / STAGE).mkdir(mode=0o700)
        plans = _folder_plans(listing, levels, placement)
        makers.begin(folder / _LAYER / TREE, plans, placement.blobs.room.keep_free)
        store_listing(folder, listing.by_path)
        makers.wait()
    return View(folder, listing, codebase.generation, has_view_files=Level.VIEW in levels.values())


def store_listing(folder: Path, listing: Mapping[str, Seen | None]) -> None:
    (folder / _LISTING).write_text(to_json(list(listing.items())))


def load_view(folder: Path, beneath: View | None) -> View:
    """A view from before a restart. It serves only to publish what its sandboxes left."""
    listing: Layer[Seen] = Layer(beneath.listing if beneath else Tree())
    for path, row in json.loads((folder / _LISTING).read_bytes()):
        listing.set(path, row and seen_from_json(row))
    return View(folder, listing, generation=-1, has_view_files=True, beneath=beneath)


def _folder_plans(
    listing: Tree[Seen], levels: dict[str, Level], placement: Placement
) -> Iterator[FolderPlan]:
    pending, shown = [""], listing.by_path
    while pending:
        path, folders, files = pending.pop(), [], {}
        for child in listing.children(path):
            if child in levels and (entry := shown[child].entry):
                files[name_of(child)] = placement.file_plan(entry, levels[child])
            else:
                folders.append(name_of(child))
                pending.append(child)
        _, entry, protected, _ = shown[path]
        rights = placement.folder_rights(path, entry, protected=protected)
        yield path, folders, files, rights, entry.mtime_ns if entry else None
