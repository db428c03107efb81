"""Which local folder a codebase is a copy of. That is kept here, since the server must not pick where to write."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click


def _record(identifier: str) -> Path:
    return Path(click.get_app_dir("agentfense"), "origins", re.sub(r"\W", "_", identifier))


def _write(identifier: str, value: object) -> None:
    record = _record(identifier)
    record.parent.mkdir(0o700, parents=True, exist_ok=True)
    (staged := record.with_suffix(".new")).write_text(json.dumps(value))
    staged.replace(record)


def remember(codebase_id: str, folder: Path) -> None:
    with suppress(OSError):  # With no home to write to, `apply` asks for the folder.
        _write(codebase_id, str(folder.resolve()))


def folder_of(codebase_id: str) -> Path | None:
    with suppress(OSError):
        return Path(json.loads(_record(codebase_id).read_text()))
    return None


def forget(identifier: str) -> None:
    with suppress(OSError):
        _record(identifier).unlink()


def inherit(fork_id: str, parent_id: str) -> None:
    with suppress(OSError):
        _write(fork_id, json.loads(_record(parent_id).read_text()))


@contextmanager
def applied_from(sandbox_id: str, folder: Path) -> Iterator[dict[str, str]]:
    by_folder: dict[str, dict[str, str]] = {}
    with suppress(OSError):
        by_folder = json.loads(_record(sandbox_id).read_text())
    try:
        yield by_folder.setdefault(str(folder.resolve()), {})
    finally:
        with suppress(OSError):
            _write(sandbox_id, by_folder)
