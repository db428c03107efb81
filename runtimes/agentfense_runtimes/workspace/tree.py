"""Values by path, with quick access to a folder's children. The root is the empty path."""

from collections.abc import Collection, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def ancestors_of(path: str) -> list[str]:
    """Outermost first, and without the root."""
    ancestors = []
    while path := parent_of(path):
        ancestors.append(path)
    return ancestors[::-1]


class Readable(Generic[T]):
    def get(self, path: str) -> T | None:
        raise NotImplementedError

    def __getitem__(self, path: str) -> T:
        if (value := self.get(path)) is None:
            raise KeyError(path)
        return value

    def __len__(self) -> int:
        """A layer may count too many."""
        raise NotImplementedError

    def children(self, folder: str) -> Collection[str]:
        raise NotImplementedError

    def descendants(self, folder: str) -> Iterator[str]:
        """Each folder comes before what it holds."""
        pending = [folder]
        while pending:
            children = self.children(pending.pop())
            yield from children
            pending += children


class Tree(Readable[T]):
    def __init__(self) -> None:
        self.by_path: dict[str, T] = {}
        vars(self)["get"] = self.by_path.get  # It is on every hot path.
        self._children: dict[str, set[str]] = {}

    def __len__(self) -> int:
        return len(self.by_path)

    def children(self, folder: str) -> Collection[str]:
        return self._children.get(folder, ())

    def put(self, path: str, value: T) -> None:
        if path and path not in self.by_path:
            self._children.setdefault(parent_of(path), set()).add(path)
        self.by_path[path] = value

    def discard(self, path: str) -> None:
        if path in self.by_path:
            del self.by_path[path]
            siblings = self._children[parent_of(path)]
            siblings.remove(path)
            if not siblings:
                del self._children[parent_of(path)]


class Layer(Readable[T]):
    """Changes over a tree, which itself stays as it is. A change to None is a removal."""

    def __init__(self, base: Readable[T], changes: Tree[T | None] | None = None) -> None:
        self.base = base
        self.changes: Tree[T | None] = Tree() if changes is None else changes

    def __len__(self) -> int:
        return len(self.base) + len(self.changes)

    def get(self, path: str) -> T | None:
        changes = self.changes.by_path
        return changes[path] if path in changes else self.base.get(path)

    def children(self, folder: str) -> Collection[str]:
        changed = self.changes.children(folder)
        if not changed:
            return self.base.children(folder)
        return [path for path in {*self.base.children(folder), *changed} if self.get(path) is not None]

    def set(self, path: str, value: T | None) -> None:
        if value is None and self.base.get(path) is None:
            self.changes.discard(path)
        else:
            self.changes.put(path, value)
