"""The client's calls on a sandbox's files, which follow its rules."""

from collections.abc import Iterator

from agentfense_client import commands, messages
from agentfense_client.codebase_calls import LocalPath
from agentfense_client.connection import message_for
from agentfense_client.review_calls import ReviewCalls
from agentfense_client.tree_sender import Progress
from agentfense_client.types import FileInfo, Transfer
from agentfense_proto.sandbox_pb2 import SandboxFileChunk


class SandboxFileCalls(ReviewCalls):
    async def read_sandbox_file(self, sandbox_id: str, path: str, *, max_bytes: int | None = None) -> bytes:
        return await self._download("ReadSandboxFile", max_bytes, sandbox_id=sandbox_id, path=path)

    async def write_sandbox_file(
        self, sandbox_id: str, path: str, content: str | bytes, *, mode: int | None = None
    ) -> None:
        data = messages.as_bytes(content)
        first = message_for(
            "WriteSandboxFile", sandbox_id=sandbox_id, path=path, total_size=len(data), mode=mode
        )

        def chunks() -> Iterator[SandboxFileChunk]:
            yield first
            yield from (SandboxFileChunk(data=part) for part in commands.in_parts(data))

        await self._connection.retrying(
            lambda: self._connection.upload("WriteSandboxFile", chunks(), "", path)
        )

    async def list_sandbox_files(
        self, sandbox_id: str, path: str = "", recursive: bool = False
    ) -> list[FileInfo]:
        response = await self._connection.call(
            "ListSandboxFiles", sandbox_id=sandbox_id, path=path, recursive=recursive
        )
        return [messages.file_info(each) for each in response.files]

    async def download_from_sandbox(
        self, sandbox_id: str, destination: LocalPath, path: str = "", *, progress: Progress | None = None
    ) -> Transfer:
        return await self._download_tree(
            "ReadSandboxTree", destination, progress, sandbox_id=sandbox_id, path=path
        )
