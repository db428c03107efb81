"""The folders that hold the server's state. Each is private to root, and to one server."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.trash import Trash
from agentfense_server.config import Storage

_DEFAULT = Path("/var/lib/agentfense")
_LOCK = "agentfense.lock"
_OWN_PART = "agentfense"  # Other paths than data_dir may be shared with other programs.


class Folder(NamedTuple):
    path: Path
    trash: Trash
    """On the same file system, so that discarding is a rename."""


class Folders(NamedTuple):
    data: Folder
    codebases: Folder
    work: Folder
    database: Path


def data_path(storage: Storage) -> Path:
    return (
        storage.data_dir or (storage.codebase_path / _OWN_PART if storage.codebase_path else _DEFAULT)
    ).resolve()


def database_path(storage: Storage) -> Path:
    return storage.db_path or data_path(storage) / "agentfense.db"


@contextmanager
def claimed_folders(storage: Storage) -> Iterator[Folders]:
    data = data_path(storage)
    paths = [
        data,
        *(
            (path / _OWN_PART).resolve() if path else data
            for path in (storage.codebase_path, storage.mount_path)
        ),
    ]
    with ExitStack() as held:
        claimed = {}
        for path in dict.fromkeys(paths):
            held.enter_context(_claimed(path))
            claimed[path] = Folder(path, held.enter_context(closing(Trash(path / "trash"))))
        yield Folders(claimed[paths[0]], claimed[paths[1]], claimed[paths[2]], database_path(storage))


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The server makes the folder private, and removes what it finds under its own names.
        if not (folder / _LOCK).exists() and {entry.name for entry in folder.iterdir()} - {"lost+found"}:
            raise InvalidConfigurationError(
                f"The folder {folder} holds files that are not the server's",
                hint="Name an empty or new folder.",
            )
        _check_no_other_user_made(folder)
        os.chown(folder, 0, 0)
        folder.chmod(0o700)
        (folder / _LOCK).open("a").close()
    except OSError as error:
        raise InvalidConfigurationError(
            f"Cannot use the folder {folder}: {error.strerror}", hint="Name another."
        ) from None


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    prepare_folder(folder)
    with (folder / _LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidConfigurationError(
                f"Another server is using the folder {folder}", hint="Stop it, or pass another --data-dir."
            ) from None
        yield


def _check_no_other_user_made(folder: Path) -> None:
    """In a place like /tmp, anyone can make a folder ahead of the server, and later swap what is in it."""
    trusted = (0, int(os.environ.get("SUDO_UID", 0)))
    for each in (folder, *folder.parents[:-1]):
        if each.parent.stat().st_mode & 0o002 and each.stat().st_uid not in trusted:
            raise InvalidConfigurationError(
                f"{each} belongs to another user, in a folder that anyone can write",
                hint="Keep the server's state elsewhere, such as under /var/lib.",
            )
