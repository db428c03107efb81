"""A view that holds only how it differs from another, and so costs what the difference does."""

import errno
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from agentfense_runtimes.workspace.catch_up import CatchUp
from agentfense_runtimes.workspace.overlay import Overlay
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import Codebase, Manifest
from agentfense_runtimes.workspace.view import View, store_listing


def stack_view(
    folder: Path, beneath: View, codebase: Codebase, placement: Placement, paths: Collection[str]
) -> View:
    """An overlay catches up on the paths, and its upper folder becomes the new layer."""
    listing = Manifest(beneath.listing)
    with closing(Overlay(beneath.layers, folder)) as overlay, overlay.stage() as stage:
        catch_up = CatchUp(codebase.entries, placement, overlay, stage, listing)
        catch_up.apply(paths)
    if catch_up.raced:  # No process is in it, so only a full disk can have got in the way.
        raise OSError(errno.ENOSPC, "a view could not be built")
    view = View(
        folder, listing, codebase.generation, beneath.has_view_files or catch_up.placed_view_file, beneath
    )
    (folder / "upper").rename(view.layers[0])
    store_listing(folder, listing.changes.by_path)
    return view
