"""Copies between this machine and a sandbox or a codebase."""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

import click

from agentfense_client.cli.base import Invocation, progress_display
from agentfense_client.ignore_rules import IgnoreRules
from agentfense_client.local_tree import walk
from agentfense_client.tree_sender import Progress
from agentfense_client.types import Transfer
from agentfense_proto.errors import InvalidPathError, UploadError

_REMOTE = re.compile(r"((?:sb|cb)_\w+):(.*)", re.DOTALL)


def copy(invocation: Invocation, source: str, destination: str, *, delete: bool) -> None:
    """A folder's content goes into the destination. A file goes to it, or into it if it is a folder."""
    remote_source, remote_destination = _REMOTE.fullmatch(source), _REMOTE.fullmatch(destination)
    if bool(remote_source) == bool(remote_destination):
        raise click.UsageError("Exactly one of SOURCE and DESTINATION must be ID:PATH.")
    if delete and not (destination.startswith("cb_") and remote_destination and os.path.isdir(source)):
        raise click.UsageError("--delete is for copying a folder to a codebase.")
    with progress_display("Copying") as progress:
        if remote_source:
            transfer = _download(invocation, remote_source[1], remote_source[2], Path(destination), progress)
        elif remote_destination:
            transfer = _upload(
                invocation, Path(source), remote_destination[1], remote_destination[2], delete, progress
            )
    invocation.show_transfer(transfer)


def _download(
    invocation: Invocation, owner: str, path: str, destination: Path, progress: Progress
) -> Transfer:
    client = invocation.client
    download = client.download_from_sandbox if owner.startswith("sb_") else client.download_folder
    return download(owner, destination, path, progress=progress)


def _upload(
    invocation: Invocation, source: Path, owner: str, path: str, delete: bool, progress: Progress
) -> Transfer:
    client = invocation.client
    if source.is_dir() and owner.startswith("cb_"):
        return client.upload_folder(owner, source, path, delete=delete, progress=progress)
    write: Callable[..., object] = (
        client.write_sandbox_file if owner.startswith("sb_") else client.upload_file
    )
    transfer = Transfer()

    def send(file: Path, target: str) -> None:
        content = file.read_bytes()
        write(owner, target, content, mode=file.stat().st_mode & 0o777 if os.name == "posix" else None)
        transfer.files += 1
        transfer.bytes += len(content)
        progress(transfer)

    try:
        if not source.is_dir():
            try:
                send(source, posixpath.join(path, source.name) if path.endswith("/") or not path else path)
            except InvalidPathError:  # It may be a folder. If not, the same error comes again.
                send(source, posixpath.join(path, source.name))
            return transfer
        for entry in walk(source, IgnoreRules.starting_with(None)):
            if entry.is_ignored or entry.found.is_dir(follow_symlinks=False):
                continue
            if entry.found.is_file(follow_symlinks=False):
                send(Path(entry.found.path), posixpath.join(path, entry.path))
            else:
                transfer.skipped[entry.path] = "a sandbox takes only regular files"
    except OSError as error:
        raise UploadError(str(error.filename), details=f"Cannot read it: {error.strerror}.") from None
    return transfer
