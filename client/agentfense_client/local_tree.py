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
        for name in (GITIGNORE, SANDBOXIGNORE):
            if name in entries and entries[name].is_file():
                rules = rules.with_file(name, read_ignore_file(entries[name].path), folder)
                if rules_in is not None:
                    rules_in[folder] = rules
        for name, found in entries.items():
            path, is_folder = f"{folder}/{name}" if folder else name, found.is_dir(follow_symlinks=False)
            is_ignored = rules.ignores(path, is_folder=is_folder)
            yield LocalEntry(path, found, is_ignored)
            if is_folder and not is_ignored:
                pending.append((path, found.path, rules))
