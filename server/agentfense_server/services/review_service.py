"""Translates the calls of ReviewService."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.codebase_pb2 import FileChunk, TreeChunk
from agentfense_proto.common_pb2 import Empty
from agentfense_server.identifiers import identifier
from agentfense_server.review.changes import Change, ChangeSet
from agentfense_server.review.isolations import Snapshot
from agentfense_server.review.patches import Patch
from agentfense_server.review.snapshots import Snapshots
from agentfense_server.sandboxes import sandbox_requests
from agentfense_server.sandboxes.sandbox import Sandbox
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services.file_messages import change_chunks
from agentfense_server.serving.api import Call, wire_text
from agentfense_server.store import codebase_files
from agentfense_server.store.branches import lineage


class ReviewService:
    descriptor = pb.DESCRIPTOR.services_by_name["ReviewService"]

    def __init__(self, sandboxes: Sandboxes, snapshots: Snapshots, scratch: Path) -> None:
        scratch.mkdir()
        self._sandboxes, self._snapshots, self._scratch = sandboxes, snapshots, scratch

    def ListChanges(self, request: pb.ChangesRequest, _: Call) -> pb.Changes:
        with self._changes(request) as (_sandbox, found):
            return _changes_message(found)

    def Diff(self, request: pb.ChangesRequest, _: Call) -> Iterator[FileChunk]:
        self._sandboxes.get(request.sandbox_id)
        with closing(Patch(self._scratch)) as patch:
            with self._changes(request) as (sandbox, found):
                patch.gather(found.changes, sandbox.codebase.blobs)
            yield from (FileChunk(data=part) for part in patch.parts())

    def DownloadChanges(self, request: pb.ChangesRequest, _: Call) -> Iterator[TreeChunk]:
        """Since its start, committed or not: a local folder knows nothing of commits."""
        sandbox = self._sandboxes.get(request.sandbox_id)
        head = sandbox.space.isolation().head
        *_heads, pin = lineage(head)
        also = [codebase_files.normalised(head, os.fsdecode(each)) for each in request.even_if_unchanged]
        with head.sharing.published():
            found = ChangeSet(head, pin, sandbox.policy, _paths(request), also)
            found.refuse_unmatched()
            changes = [(path, pin.entries.get(path), head.entries.get(path)) for path in sorted(found.paths)]
        return change_chunks(changes, partial(codebase_files.open_version, head))

    def CommitChanges(self, request: pb.ChangesRequest, _: Call) -> pb.Changes:
        with self._changes(request) as (sandbox, found), sandbox.codebase.sharing.published():
            found.commit(sandbox.id)
            return _changes_message(found)

    def DiscardChanges(self, request: pb.ChangesRequest, _: Call) -> pb.Changes:
        with self._changes(request) as (sandbox, found):
            found.discard(sandbox.id)
            sandbox.audit("discard", changes=len(found.changes))
            return _changes_message(found)

    def CreateSnapshot(self, request: pb.SnapshotRequest, _: Call) -> pb.Snapshot:
        sandbox = self._sandboxes.get(request.sandbox_id)
        snapshot_id = identifier("snap", request.idempotency_key and sandbox.id + request.idempotency_key)
        return _snapshot_message(self._snapshots.take(sandbox, snapshot_id))

    def ListSnapshots(self, request: pb.GetSandboxRequest, _: Call) -> pb.Snapshots:
        found = self._snapshots.of(self._sandboxes.get(request.sandbox_id))
        return pb.Snapshots(snapshots=map(_snapshot_message, found))

    def DeleteSnapshot(self, request: pb.SnapshotRequest, _: Call) -> Empty:
        self._snapshots.delete(self._sandboxes.get(request.sandbox_id), request.snapshot_id)
        return Empty()

    def RestoreSnapshot(self, request: pb.SnapshotRequest, _: Call) -> pb.Sandbox:
        sandbox = self._sandboxes.get(request.sandbox_id)
        self._snapshots.restore(sandbox, request.snapshot_id)
        return sandbox.record()

    def ForkSandbox(self, request: pb.ForkSandboxRequest, _: Call) -> pb.Sandbox:
        parent = self._sandboxes.get(request.sandbox_id)
        record = sandbox_requests.forked_sandbox(request, parent.record(), parent.policy)
        with self._snapshots.for_fork(parent, request.snapshot_id) as snapshot:
            fork = self._sandboxes.create(record, snapshot)
        try:
            return fork.start()
        except BaseException:
            self._sandboxes.destroy(fork)
            raise

    @contextmanager
    def _changes(self, request: pb.ChangesRequest) -> Iterator[tuple[Sandbox, ChangeSet]]:
        sandbox = self._sandboxes.get(request.sandbox_id)
        with sandbox.space.isolation().head.sharing.published():
            head, base, _ = sandbox.space.isolation()
            yield sandbox, ChangeSet(head, base, sandbox.policy, _paths(request))


def _paths(request: pb.ChangesRequest) -> Collection[str] | None:
    return request.paths if request.paths or request.only_paths else None


def _changes_message(found: ChangeSet) -> pb.Changes:
    return pb.Changes(
        changes=(
            pb.Change(
                kind=f"KIND_{_kind(each)}", path=wire_text(each.path), old_path=wire_text(each.old_path)
            )
            for each in found.changes
        )
    )


def _kind(change: Change) -> str:
    if change.old_path:
        return "RENAMED"
    return "CHANGED" if change.before and change.after else "ADDED" if change.after else "REMOVED"


def _snapshot_message(snapshot: Snapshot) -> pb.Snapshot:
    message = pb.Snapshot(id=snapshot.id)
    message.created_at.FromNanoseconds(snapshot.created_ns)
    return message
