"""The client's calls on codebases. They are the owner's channel: no path rule applies."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from agentfense_client import messages
from agentfense_client.connection import Connection, message_for
from agentfense_client.ignore_rules import IgnoreRules
from agentfense_client.local_tree import existing_folder
from agentfense_client.tree_receiver import TreeReceiver
from agentfense_client.tree_sender import Progress, TreeSender
from agentfense_client.types import Codebase, FileInfo, KeptVersion, Transfer, UploadResult
from agentfense_proto import errors
from agentfense_proto.codebase_pb2 import TreeEntry, UploadChunk
from agentfense_proto.tree_chunks import in_chunks

LocalPath = str | os.PathLike[str]


class CodebaseCalls:
    _connection: Connection

    async def create_codebase(self, name: str, owner_id: str) -> Codebase:
        key = secrets.token_hex()
        return messages.codebase(
            await self._connection.call("CreateCodebase", name=name, owner_id=owner_id, idempotency_key=key)
        )

    async def get_codebase(self, codebase_id: str) -> Codebase:
        return messages.codebase(await self._connection.call("GetCodebase", codebase_id=codebase_id))

    async def list_codebases(self, owner_id: str | None = None) -> list[Codebase]:
        response = await self._connection.call("ListCodebases", owner_id=owner_id)
        return [messages.codebase(each) for each in response.codebases]

    async def delete_codebase(self, codebase_id: str) -> None:
        await self._connection.remove("DeleteCodebase", errors.CodebaseNotFoundError, codebase_id=codebase_id)

    async def upload_file(
        self,
        codebase_id: str,
        file_path: str,
        content: bytes,
        chunk_size: int = 64 * 1024,
        *,
        mode: int | None = None,
    ) -> UploadResult:
        metadata = {
            "codebase_id": codebase_id,
            "file_path": file_path,
            "total_size": len(content),
            "mode": mode,
        }
        first = message_for("UploadFiles", metadata=metadata)

        def chunks() -> Iterator[UploadChunk]:
            yield first
            for start in range(0, len(content), chunk_size):
                yield UploadChunk(data=bytes(content[start : start + chunk_size]))

        stored = await self._connection.retrying(
            lambda: self._connection.upload("UploadFiles", chunks(), codebase_id, file_path)
        )
        return UploadResult(stored.codebase_id, stored.file_path, stored.size, stored.checksum)

    async def download_file(self, codebase_id: str, file_path: str) -> bytes:
        return await self._download("DownloadFile", codebase_id=codebase_id, file_path=file_path)

    async def list_files(self, codebase_id: str, path: str = "", recursive: bool = False) -> list[FileInfo]:
        response = await self._connection.call(
            "ListFiles", codebase_id=codebase_id, path=path, recursive=recursive
        )
        return [messages.file_info(each) for each in response.files]

    async def upload_folder(
        self,
        codebase_id: str,
        folder: LocalPath,
        path: str = "",
        *,
        ignore_patterns: Iterable[str] | None = None,
        delete: bool = False,
        progress: Progress | None = None,
    ) -> Transfer:
        """Sends what differs between a local folder and `path` in the codebase: all of it, or nothing.

        With `delete`, what only the codebase has is removed, unless it is ignored.
        """
        root, rules = existing_folder(folder), IgnoreRules.starting_with(ignore_patterns)
        prefix = "/".join(name for name in path.split("/") if name not in ("", "."))

        async def attempt() -> Transfer:
            sender = TreeSender(codebase_id, prefix, await self._stored_tree(codebase_id, prefix), progress)
            chunks = in_chunks(sender.entries(root, rules, delete=delete), codebase_id)
            await self._connection.upload("UploadTree", chunks, codebase_id, str(root))
            return sender.transfer

        return await self._connection.retrying(attempt)

    async def download_folder(
        self, codebase_id: str, destination: LocalPath, path: str = "", *, progress: Progress | None = None
    ) -> Transfer:
        """Writes what `path` holds into `destination`. A file goes into it if it is a folder, else takes its name."""
        return await self._download_tree(
            "DownloadTree", destination, progress, codebase_id=codebase_id, path=path
        )

    async def list_kept_versions(self, codebase_id: str) -> list[KeptVersion]:
        response = await self._connection.call("ListKeptVersions", codebase_id=codebase_id)
        return [messages.kept_version(each) for each in response.versions]

    async def download_kept_version(self, codebase_id: str, version_id: int) -> bytes:
        return await self._download("DownloadFile", codebase_id=codebase_id, kept_version_id=version_id)

    async def _stored_tree(self, codebase_id: str, path: str) -> dict[str, TreeEntry]:
        request = message_for("DownloadTree", codebase_id=codebase_id, path=path, without_data=True)
        stored = {}
        with suppress(errors.FileNotFoundError):
            async for chunk in self._connection.responses("DownloadTree", request):
                stored.update({os.fsdecode(entry.path): entry for entry in chunk.entries if entry.path})
        return stored

    async def _download(self, name: str, max_bytes: int | None = None, /, **fields: Any) -> bytes:
        request = message_for(name, **fields)

        async def attempt() -> bytes:
            parts, size = [], 0
            async with aclosing(self._connection.responses(name, request)) as chunks:
                async for chunk in chunks:
                    parts.append(chunk.data)
                    if max_bytes is not None and (size := size + len(parts[-1])) > max_bytes:
                        message = f"The file has more than {max_bytes} bytes"
                        raise errors.ResourceLimitExceededError("file_size", str(max_bytes), message=message)
            return b"".join(parts)

        return await self._connection.retrying(attempt)

    async def _download_tree(
        self, name: str, destination: LocalPath, progress: Progress | None, /, **fields: Any
    ) -> Transfer:
        request = message_for(name, **fields)

        async def attempt() -> Transfer:
            receiver = TreeReceiver(destination, fields["path"], progress)
            try:
                async with aclosing(self._connection.responses(name, request)) as chunks:
                    async for chunk in chunks:
                        await self._connection.transport.offload(
                            partial(receiver.add, chunk.entries, chunk.is_last)
                        )
            finally:
                receiver.abandon()
            return receiver.transfer

        return await self._connection.retrying(attempt)
