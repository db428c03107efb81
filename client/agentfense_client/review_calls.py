"""The client's calls on what an isolated sandbox has changed, on snapshots and on forks."""

import os
import secrets
from collections.abc import Iterable
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from agentfense_client import messages, types
from agentfense_client.codebase_calls import CodebaseCalls, LocalPath
from agentfense_client.connection import message_for
from agentfense_client.local_changes import LocalChanges
from agentfense_client.local_tree import existing_folder
from agentfense_client.presets import RuleLike

Paths = Iterable[str] | None
"""Files, or folders with all beneath them. None is everything."""


class ReviewCalls(CodebaseCalls):
    async def changes(self, sandbox_id: str, paths: Paths = None) -> list[types.Change]:
        return messages.changes(await self._connection.call("ListChanges", **_selection(sandbox_id, paths)))

    async def diff(self, sandbox_id: str, paths: Paths = None) -> str:
        """A patch for `git apply`. Write it out as UTF-8, with its line ends as they are."""
        return (await self._download("Diff", **_selection(sandbox_id, paths))).decode()

    async def commit(self, sandbox_id: str, paths: Paths = None) -> list[types.Change]:
        """Puts the changes into the codebase and returns them, or raises ConflictError and puts in none."""
        return messages.changes(
            await self._connection.run_command("CommitChanges", **_selection(sandbox_id, paths))
        )

    async def discard(self, sandbox_id: str, paths: Paths = None) -> list[types.Change]:
        return messages.changes(
            await self._connection.run_command("DiscardChanges", **_selection(sandbox_id, paths))
        )

    async def apply(
        self,
        sandbox_id: str,
        folder: LocalPath,
        paths: Paths = None,
        *,
        applied: dict[str, str] | None = None,
    ) -> types.Transfer:
        """Writes the changes into a local folder, or raises ConflictError and writes none.

        The changes are all since the sandbox's start, committed or not.
        `applied` remembers what was written, so that a later call can tell it from the user's own edits.
        """
        applied, selection = {} if applied is None else applied, _selection(sandbox_id, paths)
        earlier = map(os.fsencode, applied)
        request = message_for("DownloadChanges", **selection, even_if_unchanged=earlier)
        offload = self._connection.transport.offload
        with closing(LocalChanges(existing_folder(folder), selection["paths"], applied)) as local:
            async with aclosing(self._connection.responses("DownloadChanges", request)) as chunks:
                async for chunk in chunks:
                    await offload(partial(local.receive, chunk.entries, chunk.is_last))
            return await offload(local.write)

    async def snapshot(self, sandbox_id: str) -> str:
        """Of the workspace, /tmp and $HOME. Returns its id."""
        key = secrets.token_hex()
        return str(
            (await self._connection.call("CreateSnapshot", sandbox_id=sandbox_id, idempotency_key=key)).id
        )

    async def list_snapshots(self, sandbox_id: str) -> list[types.Snapshot]:
        listed = await self._connection.call("ListSnapshots", sandbox_id=sandbox_id)
        return [messages.snapshot(each) for each in listed.snapshots]

    async def delete_snapshot(self, sandbox_id: str, snapshot_id: str) -> None:
        await self._connection.run_command("DeleteSnapshot", sandbox_id=sandbox_id, snapshot_id=snapshot_id)

    async def restore(self, sandbox_id: str, snapshot_id: str) -> types.Sandbox:
        """Ends its processes and sessions. It runs again afterwards if it did before."""
        return messages.sandbox(
            await self._connection.run_command(
                "RestoreSnapshot", sandbox_id=sandbox_id, snapshot_id=snapshot_id
            )
        )

    async def fork(
        self,
        sandbox_id: str,
        snapshot_id: str | None = None,
        permissions: Iterable[RuleLike] = (),
        *,
        is_whole_policy: bool = False,
    ) -> types.Sandbox:
        forked = await self._connection.call(
            "ForkSandbox",
            sandbox_id=sandbox_id,
            snapshot_id=snapshot_id,
            permissions=messages.rule_messages(permissions),
            is_whole_policy=is_whole_policy,
            idempotency_key=secrets.token_hex(),
        )
        return messages.sandbox(forked)


def _selection(sandbox_id: str, paths: Paths) -> dict[str, Any]:
    listed = [] if paths is None else messages.as_list(paths)
    return {"sandbox_id": sandbox_id, "paths": listed, "only_paths": paths is not None}
