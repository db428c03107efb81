"""Translates the calls of SandboxFileService."""

import itertools
from collections.abc import Iterator

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.codebase_pb2 import FileChunk, ListFilesResponse, TreeChunk
from agentfense_proto.common_pb2 import Empty
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services.file_messages import file_chunks, listing_message, tree_chunks
from agentfense_server.serving.api import Call
from agentfense_server.serving.bulk_message import Bulk


class SandboxFileService:
    descriptor = pb.DESCRIPTOR.services_by_name["SandboxFileService"]

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes

    def ReadSandboxFile(self, request: pb.SandboxPathRequest, _: Call) -> Iterator[Bulk[FileChunk]]:
        return file_chunks(self._sandboxes.get(request.sandbox_id).space.files().open_file(request.path))

    def ReadSandboxTree(self, request: pb.SandboxPathRequest, _: Call) -> Iterator[TreeChunk]:
        files = self._sandboxes.get(request.sandbox_id).space.files()
        return tree_chunks(*files.listing(request.path, recursive=True), files.open_listed)

    def WriteSandboxFile(self, chunks: Iterator[pb.SandboxFileChunk], _: Call) -> Empty:
        first = next(chunks, pb.SandboxFileChunk())
        data = (chunk.data for chunk in itertools.chain([first], chunks))
        mode = first.mode if first.HasField("mode") else None
        self._sandboxes.get(first.sandbox_id).space.files().write(first.path, data, first.total_size, mode)
        return Empty()

    def ListSandboxFiles(self, request: pb.SandboxPathRequest, _: Call) -> ListFilesResponse:
        files = self._sandboxes.get(request.sandbox_id).space.files()
        return listing_message(files.listing(request.path, recursive=request.recursive)[1])
