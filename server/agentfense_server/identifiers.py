"""Ids of codebases, sandboxes and sessions."""

import hashlib
import secrets


def identifier(prefix: str, idempotency_key: str) -> str:
    """A repeated create arrives at the same id, and so finds its object, also after a restart."""
    seed = idempotency_key.encode() or secrets.token_bytes()
    return f"{prefix}_{hashlib.sha256(seed).hexdigest()[:24]}"
