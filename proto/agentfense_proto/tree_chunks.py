"""Packs a tree's entries into messages, for uploads and downloads alike."""

from collections.abc import Iterable, Iterator

from agentfense_proto.codebase_pb2 import TreeChunk, TreeEntry

PART_BYTES = 512 * 1024
_ENTRIES_IN_A_CHUNK = 256  # Few enough that the receiver works while the sender still reads.


def in_chunks(entries: Iterable[TreeEntry], codebase_id: str = "") -> Iterator[TreeChunk]:
    chunk, size = TreeChunk(codebase_id=codebase_id), 0
    for entry in entries:
        chunk.entries.append(entry)
        size += len(entry.data) + len(entry.path)
        if size >= PART_BYTES or len(chunk.entries) == _ENTRIES_IN_A_CHUNK:
            yield chunk
            chunk, size = TreeChunk(), 0
    chunk.is_last = True
    yield chunk
