"""The audit log: who ran what, each denial, and each change to a codebase."""

import json
import logging
import sqlite3
import threading
import time
from collections import Counter
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from agentfense_server import context, metrics
from agentfense_server.store.database import Database

log = logging.getLogger(__name__)

_MIGRATIONS = [
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, tenant TEXT NOT NULL,
        caller TEXT NOT NULL, request_id TEXT NOT NULL, sandbox_id TEXT NOT NULL, details TEXT NOT NULL
    );
    CREATE INDEX by_sandbox ON events (sandbox_id);
    CREATE INDEX by_time ON events (time_ns);"""
]
_BATCH_SECONDS = 0.1
_ROWS_AT_ONCE = 500
_MAX_WAITING_FOR_A_TENANT = 500_000
_MAX_TEXT_LENGTH = 8192
PAGE_SIZE = 250


class Event(NamedTuple):
    id: int
    time_ns: int
    kind: str
    tenant: str
    caller: str
    request_id: str
    sandbox_id: str
    details: Any


class Audit:
    """Events are written in batches, off the call's path."""

    def __init__(self, data_folder: Path, retention_seconds: float, max_bytes: int) -> None:
        self._database = Database(data_folder / "audit.db", _MIGRATIONS)
        self._retention_ns, self._max_bytes = int(retention_seconds * 1e9), max_bytes
        self._waiting: list[tuple[tuple[object, ...], dict[str, object]]] = []
        self._waiting_for: Counter[str] = Counter()
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="audit")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join()
        self._database.close()

    def record(self, kind: str, tenant: str, sandbox_id: str = "", /, **details: object) -> None:
        self.record_each(kind, tenant, sandbox_id, [details])

    def record_each(self, kind: str, tenant: str, sandbox_id: str, each: list[dict[str, object]]) -> None:
        call = context.current.get()
        shared = (time.time_ns(), kind, tenant, call.principal.name, call.request_id, sandbox_id)
        metrics.events(kind).inc(len(each))
        with self._lock:
            if self._waiting_for[tenant] > _MAX_WAITING_FOR_A_TENANT:
                metrics.DROPPED_EVENTS.inc(len(each))
                return
            if not self._waiting:
                self._changed.notify_all()
            self._waiting_for[tenant] += len(each)
            self._waiting += zip(repeat(shared), each)

    def read(self, tenant: str | None, sandbox_id: str, after_id: int, wait_seconds: float) -> list[Event]:
        conditions = {"id > ?": after_id, "tenant = ?": tenant, "sandbox_id = ?": sandbox_id or None}
        used = {text: value for text, value in conditions.items() if value is not None}
        query = f"SELECT * FROM events WHERE {' AND '.join(used)} ORDER BY id LIMIT {PAGE_SIZE}"
        deadline = time.monotonic() + wait_seconds
        while True:
            self._flush()
            rows = self._database.rows(query, *used.values())
            if rows or time.monotonic() >= deadline or self._closing.wait(_BATCH_SECONDS):
                return [Event._make([*row[:-1], json.loads(row[-1])]) for row in rows]

    def forget_old(self) -> None:
        """Past the retention, and if the log is still too large, the oldest of the tenant that has the most."""
        self._database.write("DELETE FROM events WHERE time_ns < ?", time.time_ns() - self._retention_ns)
        query = "SELECT (page_count - freelist_count) * page_size "
        query += "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        if (
            self._database.rows(query)[0][0] > self._max_bytes
            and self._database.rows("SELECT min(id) FROM events")[0][0]
        ):
            log.warning("the audit log is past audit.max_size, so its oldest events are dropped")
            query = (
                "SELECT tenant, count(*) FROM events GROUP BY tenant ORDER BY sum(length(details) + 100) DESC"
            )
            tenant, count = self._database.rows(query)[0]
            oldest = "SELECT id FROM events WHERE tenant = ? ORDER BY id LIMIT ?"
            self._database.write(f"DELETE FROM events WHERE id IN ({oldest})", tenant, count // 5 + 1)

    def _work(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            closing = self._closing.wait(_BATCH_SECONDS)
            self._flush()

    def _flush(self) -> None:
        with self._writing:
            with self._changed:
                events, self._waiting = self._waiting, []
                self._waiting_for.clear()
            for start in range(0, len(events), _ROWS_AT_ONCE):
                rows = [
                    (*shared, _as_text(details)) for shared, details in events[start : start + _ROWS_AT_ONCE]
                ]
                try:
                    with self._database.transaction() as connection:
                        connection.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
                except sqlite3.Error as error:
                    metrics.DROPPED_EVENTS.inc(len(events) - start)
                    log.error("%d audit events are lost: %s", len(events) - start, error)
                    return


def _as_text(details: dict[str, object]) -> str:
    texts = {name: str(value) for name, value in details.items() if value is not None}
    return json.dumps(
        {
            name: text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}[...]"
            for name, text in texts.items()
        }
    )
