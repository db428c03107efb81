"""All codebases of a data folder."""

import threading
import time
from pathlib import Path

from agentfense_proto.errors import CodebaseNotFoundError, InvalidConfigurationError
from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_server.codebase import Codebase, CodebaseRow
from agentfense_server.database import Database


class Codebases:
    def __init__(self, database: Database, folder: Path, trash: Trash, max_file_bytes: int) -> None:
        self._database, self._folder, self._trash = database, folder, trash
        self._max_file_bytes = max_file_bytes
        self._by_id: dict[str, Codebase] = {}
        self._creating = threading.Lock()
        folder.mkdir(exist_ok=True)
        for row in database.rows("SELECT * FROM codebases"):
            codebase = self._add(CodebaseRow(*row))
            if not (folder / codebase.id).is_dir():
                raise InvalidConfigurationError(
                    f"The database has the codebase {codebase.id}, but {folder} does not",
                    hint="Set storage.codebase_path as it was, or move that folder's content here.",
                )
            codebase.remove_unused_blobs()

    def create(self, identifier: str, name: str, owner_id: str) -> Codebase:
        with self._creating:
            if identifier in self._by_id:
                return self.get(identifier)
            now = time.time_ns()
            values = (identifier, name, owner_id, now, now, 0, 0)
            (self._folder / identifier).mkdir(exist_ok=True)
            number = self._database.write("INSERT INTO codebases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *values)
            return self._add(CodebaseRow(number, *values))

    def get(self, identifier: str) -> Codebase:
        if codebase := self._by_id.get(identifier):
            return codebase
        raise CodebaseNotFoundError(codebase_id=identifier)

    def all(self) -> list[Codebase]:
        return list(self._by_id.values())

    def delete(self, codebase: Codebase) -> None:
        """Needs the codebase's lock, and that no sandbox refers to it."""
        codebase.check_exists()
        self._database.write("DELETE FROM codebases WHERE id = ?", codebase.id)
        codebase.is_deleted = True
        del self._by_id[codebase.id]
        self._trash.discard(self._folder / codebase.id)

    def _add(self, row: CodebaseRow) -> Codebase:
        blobs = Blobs(self._folder / row.id, self._max_file_bytes)
        codebase = self._by_id[row.id] = Codebase(self._database, row, blobs)
        return codebase
