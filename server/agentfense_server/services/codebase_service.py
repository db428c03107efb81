"""Translates the calls of CodebaseService."""

import itertools
import os
from collections.abc import Iterator
from functools import partial

from agentfense_proto import codebase_pb2 as pb
from agentfense_proto.common_pb2 import Empty
from agentfense_proto.errors import UploadError
from agentfense_server.context import caller
from agentfense_server.identifiers import identifier
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services.file_messages import file_chunks, listing_message, tree_chunks
from agentfense_server.services.paging import page
from agentfense_server.services.requests import short_text
from agentfense_server.serving.api import Call, wire_text
from agentfense_server.serving.bulk_message import Bulk
from agentfense_server.store import codebase_files
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.codebases import Codebases
from agentfense_server.store.tree_upload import upload_tree

_UPLOAD_ORDER = "Send one metadata chunk, then the file's data."


class CodebaseService:
    descriptor = pb.DESCRIPTOR.services_by_name["CodebaseService"]

    def __init__(self, codebases: Codebases, sandboxes: Sandboxes) -> None:
        self._codebases, self._sandboxes = codebases, sandboxes

    def CreateCodebase(self, request: pb.CreateCodebaseRequest, _: Call) -> pb.Codebase:
        name, owner = short_text("name", request.name), short_text("owner_id", request.owner_id)
        codebase_id = identifier("cb", request.idempotency_key)
        return _codebase_message(self._codebases.create(codebase_id, name, owner, caller().tenant))

    def GetCodebase(self, request: pb.GetCodebaseRequest, _: Call) -> pb.Codebase:
        codebase = self._codebases.get(request.codebase_id)
        with codebase.sharing.published():
            return _codebase_message(codebase)

    def ListCodebases(self, request: pb.ListCodebasesRequest, _: Call) -> pb.ListCodebasesResponse:
        owned = (
            each
            for each in self._codebases.all()
            if request.owner_id in ("", each.row.owner_id) and caller().sees(each.row.tenant)
        )
        found, token = page(owned, lambda each: each.row.number, request.page_size, request.page_token)
        return pb.ListCodebasesResponse(codebases=map(_codebase_message, found), next_page_token=token)

    def DeleteCodebase(self, request: pb.DeleteCodebaseRequest, _: Call) -> Empty:
        self._sandboxes.delete_codebase(self._codebases.get(request.codebase_id))
        return Empty()

    def UploadFiles(self, chunks: Iterator[pb.UploadChunk], _: Call) -> pb.UploadResult:
        first = next(chunks, None)
        if first is None or not first.HasField("metadata"):
            raise UploadError(message="The upload did not start with its metadata", hint=_UPLOAD_ORDER)
        metadata = first.metadata
        codebase = self._codebases.get(metadata.codebase_id)
        mode = metadata.mode if metadata.HasField("mode") else None
        data = (_data_of(chunk, metadata) for chunk in chunks)
        path, entry = codebase_files.upload(codebase, metadata.file_path, data, metadata.total_size, mode)
        return pb.UploadResult(
            codebase_id=codebase.id, file_path=path, size=entry.size, checksum=entry.content.hex()
        )

    def DownloadFile(self, request: pb.DownloadFileRequest, _: Call) -> Iterator[Bulk[pb.FileChunk]]:
        codebase = self._codebases.get(request.codebase_id)
        if request.kept_version_id:
            file = codebase_files.open_kept_version(codebase, request.kept_version_id)
        else:
            file = codebase_files.open_file(codebase, request.file_path)
        return file_chunks(file)

    def ListFiles(self, request: pb.ListFilesRequest, _: Call) -> pb.ListFilesResponse:
        codebase = self._codebases.get(request.codebase_id)
        return listing_message(
            codebase_files.list_entries(codebase, request.path, recursive=request.recursive)
        )

    def UploadTree(self, chunks: Iterator[pb.TreeChunk], _: Call) -> pb.Codebase:
        first = next(chunks, pb.TreeChunk())
        codebase = self._codebases.get(first.codebase_id)
        upload_tree(codebase, itertools.chain([first], chunks))
        return _codebase_message(codebase)

    def DownloadTree(self, request: pb.DownloadTreeRequest, _: Call) -> Iterator[pb.TreeChunk]:
        codebase = self._codebases.get(request.codebase_id)
        top = codebase_files.normalised(codebase, request.path)
        open_file = None if request.without_data else partial(codebase_files.open_published, codebase)
        return tree_chunks(top, codebase_files.list_entries(codebase, top, recursive=True), open_file)

    def ListKeptVersions(self, request: pb.ListKeptVersionsRequest, _: Call) -> pb.ListKeptVersionsResponse:
        codebase = self._codebases.get(request.codebase_id)
        response = pb.ListKeptVersionsResponse()
        with codebase.sharing.published():
            for version in codebase.kept_versions():
                response.versions.add(
                    id=version.id,
                    path=wire_text(os.fsdecode(version.path)),
                    reason=version.reason,
                    sandbox_id=version.sandbox_id,
                    has_content=bool(version.blob),
                ).kept_at.FromNanoseconds(version.kept_ns)
        return response


def _data_of(chunk: pb.UploadChunk, metadata: pb.UploadChunk.Metadata) -> bytes:
    if chunk.HasField("metadata"):
        raise UploadError(
            details="It held a second metadata chunk.",
            hint=_UPLOAD_ORDER,
            file_path=metadata.file_path,
            codebase_id=metadata.codebase_id,
        )
    return chunk.data


def _codebase_message(codebase: Codebase) -> pb.Codebase:
    row = codebase.row
    message = pb.Codebase(
        id=row.id, name=row.name, owner_id=row.owner_id, size=row.size, file_count=row.file_count
    )
    message.created_at.FromNanoseconds(row.created_ns)
    message.updated_at.FromNanoseconds(row.updated_ns)
    return message
