"""Walks a local folder as an upload sees it. No symlink is followed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from agentfense_client.ignore_rules import GITIGNORE, SANDBOXIGNORE, IgnoreRules, read_ignore_file
from agentfense_proto.errors import InvalidConfigurationError


class LocalEntry(NamedTuple):
    path: str
    """Relative to the root, with forward slashes."""
    found: os.DirEntry[str]
    is_ignored: bool


class NotAFolderError(InvalidConfigurationError, ValueError):
    """A ValueError too, as in the published SDK."""


def existing_folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).resolve()
    if not folder.is_dir():
        raise NotAFolderError(f"{os.fspath(path)!r} is not a folder", hint="Pass the folder to upload.")
    return folder


class IgnoredPaths:
    """Tells whether an upload would leave a path out, whether or not the folder has it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._rules = {"": _with_files_in(root, "", IgnoreRules.starting_with(None))}

    def cause(self, path: str, is_folder: bool) -> str:
        """The path itself or the folder above it that is ignored, or nothing."""
        folder = ""
        for name in path.split("/"):
            rules, folder = self._rules[folder], f"{folder}/{name}" if folder else name
            if rules.ignores(folder, is_folder=is_folder or folder != path):
                return folder
            if folder != path and folder not in self._rules:
                self._rules[folder] = _with_files_in(self._root / folder, folder, rules)
        return ""


def _with_files_in(location: Path, folder: str, rules: IgnoreRules) -> IgnoreRules:
    for name in (GITIGNORE, SANDBOXIGNORE):
        if os.path.isfile(location / name):
            rules = rules.with_file(name, read_ignore_file(location / name), folder)
    return rules


def walk(
    root: Path, rules: IgnoreRules, rules_in: dict[str, IgnoreRules] | None = None
) -> Iterator[LocalEntry]:
    """Each folder comes before what it holds. An ignored folder is named, but not entered.

    `rules_in` is filled with the rules of each folder that has an ignore file.
    """
    pending = [("", str(root), rules)]
    while pending:
        folder, location, rules = pending.pop()
        with os.scandir(location) as listing:
            entries = {entry.name: entry for entry in listing}
        if GITIGNORE in entries or SANDBOXIGNORE in entries:
            rules = _with_files_in(Path(location), folder, rules)
            if rules_in is not None:
                rules_in[folder] = rules
        for name, found in entries.items():
            path, is_folder = f"{folder}/{name}" if folder else name, found.is_dir(follow_symlinks=False)
            is_ignored = rules.ignores(path, is_folder=is_folder)
            yield LocalEntry(path, found, is_ignored)
            if is_folder and not is_ignored:
                pending.append((path, found.path, rules))
