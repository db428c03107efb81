"""Views, shared between sandboxes and kept for the next one."""

import secrets
import threading
from pathlib import Path

from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import Codebase
from agentfense_runtimes.workspace.view import View, build_view, load_view

_MAX_UNUSED_VIEWS = 16
# Catching up on a path costs about five times as much as building it, and each new sandbox pays that again.
_MAX_CHANGES_TO_CATCH_UP = 32
_MAX_SHARE_TO_CATCH_UP = 0.01


class ViewCache:
    def __init__(self, folder: Path, trash: Trash) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._trash = folder, trash
        self._lock = threading.Lock()
        self._latest: dict[tuple[Codebase, object], View] = {}
        """The least recently used comes first."""
        self._recovered: dict[str, View] = {}

    def acquire(self, codebase: Codebase, placement: Placement) -> View:
        """Needs the codebase's lock. The view may be a little behind the codebase."""
        key = (codebase, placement.policy.key)
        with self._lock:
            view = self._latest.pop(key, None)
            if view is not None:
                if _is_recent(view, codebase):
                    view.users += 1
                    self._latest[key] = view
                    return view
                self._discard_if_unused(view)
        folder = self._folder / secrets.token_hex(8)
        try:
            view = build_view(folder, codebase, placement)
        except BaseException:
            self._trash.discard(folder)
            raise
        with self._lock:
            view.users += 1
            self._latest[key] = view
        return view

    def recover(self, name: str) -> View:
        with self._lock:
            if name not in self._recovered:
                self._recovered[name] = load_view(self._folder / name)
            self._recovered[name].users += 1
            return self._recovered[name]

    def release(self, view: View) -> None:
        with self._lock:
            view.users -= 1
            if view not in self._latest.values():
                self._discard_if_unused(view)
            unused = [key for key, cached in self._latest.items() if not cached.users]
            for key in unused[:-_MAX_UNUSED_VIEWS]:
                self._discard_if_unused(self._latest.pop(key))

    def forget(self, codebase: Codebase) -> None:
        with self._lock:
            for key in [key for key in self._latest if key[0] is codebase]:
                self._discard_if_unused(self._latest.pop(key))

    def discard_all_but(self, names: set[str]) -> None:
        for folder in self._folder.iterdir():
            if folder.name not in names:
                self._trash.discard(folder)

    def _discard_if_unused(self, view: View) -> None:
        if not view.users:
            self._recovered.pop(view.folder.name, None)
            self._trash.discard(view.folder)


def _is_recent(view: View, codebase: Codebase) -> bool:
    changed = codebase.changed_since(view.generation)
    allowed = max(_MAX_CHANGES_TO_CATCH_UP, _MAX_SHARE_TO_CATCH_UP * len(codebase.entries.by_path))
    return changed is not None and len(changed) <= allowed
