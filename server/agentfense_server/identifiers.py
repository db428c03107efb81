"""Ids of codebases, sandboxes and sessions."""

import hashlib
import secrets

from agentfense_server.context import caller


def identifier(prefix: str, idempotency_key: str) -> str:
    """A repeated create arrives at the same id, and so finds its object, also after a restart."""
    seed = f"{caller().tenant} {idempotency_key}".encode() if idempotency_key else secrets.token_bytes()
    return f"{prefix}_{hashlib.sha256(seed).hexdigest()[:24]}"
