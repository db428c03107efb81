"""What a grant opens in a policy, and the signed token that carries it."""

import base64
import hmac
import json
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from agentfense_policies.policy import Decision, Policy
from agentfense_policies.rules import Level
from agentfense_proto.errors import GrantBadSignatureError

_PREFIX = "afg_"


class Grant(NamedTuple):
    id: str
    expires_ns: int
    hosts: list[str]
    write: list[str]
    read: list[str]
    # Each of these is a digest of what it is bound to.
    command: str
    guarantees: str
    targets: str

    @property
    def levels(self) -> dict[str, Level]:
        return dict.fromkeys(self.read, Level.READ) | dict.fromkeys(self.write, Level.WRITE)

    def signed(self, key: bytes) -> str:
        body = _PREFIX + base64.urlsafe_b64encode(json.dumps(self).encode()).decode()
        return f"{body}.{_signature(key, body)}"

    @classmethod
    def verified(cls, token: str, key: bytes) -> "Grant":
        body, _, signature = token.rpartition(".")
        if not hmac.compare_digest(signature.encode(), _signature(key, body).encode()):
            raise GrantBadSignatureError
        return cls(*json.loads(base64.urlsafe_b64decode(body.removeprefix(_PREFIX))))


def _signature(key: bytes, body: str) -> str:
    return hmac.new(key, body.encode(), "sha256").hexdigest()


class RaisedPolicy(Policy):
    """At and beneath each granted path, levels go up as far as both the grant and their own rule's `ask` say."""

    def __init__(self, base: Policy, granted: Mapping[str, Level]) -> None:
        super().__init__(base.rules, base.ceiling)
        self._granted = granted

    def level(self, path: str) -> Level:
        return self.decide(path).level

    def decide(self, path: str) -> Decision:
        decision, granted = super().decide(path), self._granted.get("", Level.NONE)
        while path:
            granted, path = max(granted, self._granted.get(path, granted)), path.rpartition("/")[0]
        return decision._replace(level=max(decision.level, min(granted, decision.ask)))

    def may_write_beneath(self, folder: str) -> bool:
        prefix = f"{folder}/" if folder else ""
        return super().may_write_beneath(folder) or any(
            not path or path.startswith(prefix) or prefix.startswith(f"{path}/") for path in self._written
        )

    def treats_alike(self, folder: str, other: str) -> bool:
        return False

    @cached_property
    def _written(self) -> list[str]:
        return [path for path, level in self._granted.items() if level is Level.WRITE]
