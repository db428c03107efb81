"""Translates the calls of CodebaseService."""

import os
from collections.abc import Iterator

from grpc import ServicerContext

from agentfense_proto import codebase_pb2 as pb
from agentfense_proto.common_pb2 import Empty
from agentfense_proto.errors import UploadError
from agentfense_runtimes.workspace.records import FOLDER, SYMLINK, Entry
from agentfense_runtimes.workspace.tree import name_of
from agentfense_server import codebase_files
from agentfense_server.codebase import Codebase
from agentfense_server.codebases import Codebases
from agentfense_server.paging import page
from agentfense_server.sandboxes import Sandboxes
from agentfense_server.transport import wire_text

_DOWNLOAD_CHUNK_BYTES = 512 * 1024
_UPLOAD_ORDER = "Send one metadata chunk, then the file's data."


class CodebaseService:
    descriptor = pb.DESCRIPTOR.services_by_name["CodebaseService"]

    def __init__(self, codebases: Codebases, sandboxes: Sandboxes) -> None:
        self._codebases, self._sandboxes = codebases, sandboxes

    def CreateCodebase(self, request: pb.CreateCodebaseRequest, _: ServicerContext) -> pb.Codebase:
        return _codebase_message(self._codebases.create(request.name, request.owner_id))

    def GetCodebase(self, request: pb.GetCodebaseRequest, _: ServicerContext) -> pb.Codebase:
        return _codebase_message(self._codebases.get(request.codebase_id))

    def ListCodebases(self, request: pb.ListCodebasesRequest, _: ServicerContext) -> pb.ListCodebasesResponse:
        owned = (each for each in self._codebases.all() if request.owner_id in ("", each.row.owner_id))
        found, token = page(owned, lambda each: each.row.number, request.page_size, request.page_token)
        return pb.ListCodebasesResponse(codebases=map(_codebase_message, found), next_page_token=token)

    def DeleteCodebase(self, request: pb.DeleteCodebaseRequest, _: ServicerContext) -> Empty:
        self._sandboxes.delete_codebase(self._codebases.get(request.codebase_id))
        return Empty()

    def UploadFiles(self, chunks: Iterator[pb.UploadChunk], _: ServicerContext) -> pb.UploadResult:
        first = next(chunks, None)
        if first is None or not first.HasField("metadata"):
            raise UploadError("The upload did not start with its metadata", hint=_UPLOAD_ORDER)
        metadata = first.metadata
        codebase = self._codebases.get(metadata.codebase_id)
        mode = metadata.mode if metadata.HasField("mode") else None
        data = (_data_of(chunk, metadata) for chunk in chunks)
        path, entry = codebase_files.upload(codebase, metadata.file_path, data, metadata.total_size, mode)
        return pb.UploadResult(
            codebase_id=codebase.id, file_path=path, size=entry.size, checksum=entry.content.hex()
        )

    def DownloadFile(self, request: pb.DownloadFileRequest, _: ServicerContext) -> Iterator[pb.FileChunk]:
        codebase = self._codebases.get(request.codebase_id)
        if request.kept_version_id:
            file = codebase_files.open_kept_version(codebase, request.kept_version_id)
        else:
            file = codebase_files.open_file(codebase, request.file_path)
        with file:
            while data := file.read(_DOWNLOAD_CHUNK_BYTES):
                yield pb.FileChunk(data=data)

    def ListFiles(self, request: pb.ListFilesRequest, _: ServicerContext) -> pb.ListFilesResponse:
        codebase = self._codebases.get(request.codebase_id)
        entries = codebase_files.list_entries(codebase, request.path, recursive=request.recursive)
        return pb.ListFilesResponse(files=(_file_message(path, entry) for path, entry in entries))

    def ListKeptVersions(
        self, request: pb.ListKeptVersionsRequest, _: ServicerContext
    ) -> pb.ListKeptVersionsResponse:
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
    with codebase.sharing.published():
        row = codebase.row
    message = pb.Codebase(
        id=row.id, name=row.name, owner_id=row.owner_id, size=row.size, file_count=row.file_count
    )
    message.created_at.FromNanoseconds(row.created_ns)
    message.updated_at.FromNanoseconds(row.updated_ns)
    return message


def _file_message(path: str, entry: Entry) -> pb.FileInfo:
    path = wire_text(path)
    message = pb.FileInfo(
        path=path, name=name_of(path), is_dir=entry.kind == FOLDER, size=entry.size, mode=entry.mode
    )
    message.modified_at.FromNanoseconds(entry.mtime_ns)
    if entry.kind == SYMLINK:
        message.symlink_target = wire_text(os.fsdecode(entry.content))
    return message
