"""Views, shared between sandboxes and kept for the next one."""

import secrets
import threading
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import Codebase
from agentfense_runtimes.workspace.stacked_view import stack_view
from agentfense_runtimes.workspace.view import View, build_view, load_view

_MAX_UNUSED_VIEWS = 16
# Catching up on a path costs about five times as much as building it, and each new sandbox pays that again.
_COST_OF_CATCHING_UP = 5
_MAX_CHANGES_TO_CATCH_UP = 32
_MAX_SHARE_TO_CATCH_UP = 0.01
_MAX_LAYERS = 7  # So that the name of the last, which holds those of all, is a legal one.
_ON_TOP = "+"

_Key = tuple[Codebase, object]


class ViewCache:
    def __init__(self, folder: Path, trash: Trash) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._trash = folder, trash
        self._lock = threading.RLock()
        self._latest: dict[_Key, View] = {}
        """The least recently used comes first."""
        self._recovered: dict[str, View] = {}

    def acquire(self, codebase: Codebase, placement: Placement) -> tuple[View, set[str]]:
        """Needs the codebase's lock. Also returns the paths at which the view may differ from the codebase."""
        if codebase.parent:
            beneath = self._acquire_unchanging if codebase.parent.parent else self.acquire
            view, behind = beneath(codebase.parent, placement)
            return view, behind.union(codebase.own_paths())
        key = (codebase, placement.policy.key)
        if cached := self._use(key):
            changed = codebase.changed_since(cached.generation)
            allowed = max(_MAX_CHANGES_TO_CATCH_UP, _MAX_SHARE_TO_CATCH_UP * len(codebase.entries))
            if changed is not None and len(changed) <= allowed:
                return cached, set(changed)
            with self._lock:
                del self._latest[key]
                self.release(cached)
        return self._add(key, "", lambda folder: build_view(folder, codebase, placement)), set()

    def recover(self, name: str) -> View:
        with self._lock:
            if name not in self._recovered:
                beneath = name.rpartition(_ON_TOP)[0]
                self._recovered[name] = load_view(
                    self._folder / name, self.recover(beneath) if beneath else None
                )
            self._recovered[name].users += 1
            return self._recovered[name]

    def release(self, view: View) -> None:
        with self._lock:
            view.users -= 1
            if view not in self._latest.values():
                self._discard_if_unused(view)
            while (
                len(unused := [key for key, cached in self._latest.items() if not cached.users])
                > _MAX_UNUSED_VIEWS
            ):
                self._discard_if_unused(self._latest.pop(unused[0]))

    def forget(self, codebase: Codebase) -> None:
        with self._lock:
            for view in [self._latest.pop(key) for key in list(self._latest) if key[0] is codebase]:
                self._discard_if_unused(view)

    def discard_all_but(self, names: set[str]) -> None:
        needed = {
            each for name in names for each in accumulate(name.split(_ON_TOP), lambda a, b: a + _ON_TOP + b)
        }
        for folder in self._folder.iterdir():
            if folder.name not in needed:
                self._trash.discard(folder)

    def _acquire_unchanging(self, branch: Codebase, placement: Placement) -> tuple[View, set[str]]:
        """Many sandboxes may start from it, so what each would have to catch up on is put into a view."""
        key = (branch, placement.policy.key)
        if cached := self._use(key):
            return cached, set()
        if len(branch.own_paths()) * _COST_OF_CATCHING_UP <= max(
            len(branch.entries), _MAX_CHANGES_TO_CATCH_UP
        ):
            beneath, behind = self.acquire(branch, placement)
            if len(behind) <= _MAX_CHANGES_TO_CATCH_UP:
                return beneath, behind
            try:
                if len(beneath.layers) < _MAX_LAYERS:
                    prefix = beneath.folder.name + _ON_TOP
                    stacked = self._add(
                        key, prefix, lambda folder: stack_view(folder, beneath, branch, placement, behind)
                    )
                    with self._lock:
                        beneath.users += 1
                    return stacked, set()
            finally:
                self.release(beneath)
        return self._add(key, "", lambda folder: build_view(folder, branch, placement)), set()

    def _use(self, key: _Key) -> View | None:
        with self._lock:
            if view := self._latest.pop(key, None):
                view.users += 1
                self._latest[key] = view
            return view

    def _add(self, key: _Key, prefix: str, build: Callable[[Path], View]) -> View:
        folder = self._folder / f"{prefix}{secrets.token_hex(8)}"
        try:
            view = build(folder)
        except BaseException:
            self._trash.discard(folder)
            raise
        with self._lock:
            view.users += 1
            self._latest[key] = view
        return view

    def _discard_if_unused(self, view: View) -> None:
        if not view.users:
            self._recovered.pop(view.folder.name, None)
            self._trash.discard(view.folder)
            if view.beneath:
                self.release(view.beneath)
