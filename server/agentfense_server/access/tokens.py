"""Tokens. They have a file of their own, so that they can be managed while the server runs."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.access.principal import Principal, Scope
from agentfense_server.store.database import Database

_MIGRATIONS = [
    """CREATE TABLE tokens (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, tenant TEXT NOT NULL, scopes TEXT NOT NULL,
        created INTEGER NOT NULL, expires INTEGER, sha256 BLOB NOT NULL UNIQUE
    );"""
]


class Token(NamedTuple):
    id: str
    name: str
    tenant: str
    scopes: str
    created: int
    expires: int | None


class Tokens:
    def __init__(self, data_folder: Path) -> None:
        self._database = Database(data_folder / "tokens.db", _MIGRATIONS, is_shared=True)

    def close(self) -> None:
        self._database.close()

    def create(self, name: str, tenant: str, scopes: Iterable[Scope], lifetime: float | None) -> str:
        """Only its hash is stored. With 256 random bits, a slow hash would add nothing."""
        identifier, now = secrets.token_hex(4), time.time()
        secret = f"af_{identifier}_{secrets.token_urlsafe(32)}"
        values = (
            identifier,
            name,
            tenant,
            ",".join(sorted(scopes)),
            int(now),
            now + lifetime if lifetime else None,
        )
        self._database.write("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", *values, _hash(secret))
        return secret

    def all(self) -> list[Token]:
        return [Token(*row[:-1]) for row in self._database.rows("SELECT * FROM tokens ORDER BY created")]

    def revoke(self, identifier: str) -> None:
        with self._database.transaction() as connection:
            if not connection.execute("DELETE FROM tokens WHERE id = ?", (identifier,)).rowcount:
                raise InvalidConfigurationError(
                    "No token has that id", commands=["agentfense-server token list"]
                )

    def principal(self, secret: str) -> Principal | None:
        query = "SELECT id, tenant, scopes FROM tokens WHERE sha256 = ? AND (expires IS NULL OR expires > ?)"
        for identifier, tenant, scopes in self._database.rows(query, _hash(secret), time.time()):
            return Principal(f"token:{identifier}", tenant, frozenset(map(Scope, scopes.split(","))))
        return None


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="surrogateescape")).digest()
