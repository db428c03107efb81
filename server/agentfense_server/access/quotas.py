"""What one tenant may have at a time."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from agentfense_proto.errors import QuotaExceededError
from agentfense_server.config import Tenants


class Quotas:
    def __init__(self, settings: Tenants) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._commands: Counter[str] = Counter()

    def limit(self, tenant: str, name: str) -> int:
        """0 is no limit."""
        return int(self._settings.setting(tenant, name))

    def allows(self, tenant: str, name: str, wanted: int) -> bool:
        return not 0 < self.limit(tenant, name) < wanted

    def check(self, tenant: str, name: str, wanted: int) -> None:
        if not self.allows(tenant, name, wanted):
            resource = name.removeprefix("max_")
            raise QuotaExceededError(
                resource,
                str(self.limit(tenant, name)),
                tenant=tenant,
                hint=f"Free some, or ask the operator to raise tenants.{name}.",
            )

    @contextmanager
    def command_in_flight(self, tenant: str) -> Iterator[None]:
        with self._lock:
            self.check(tenant, "max_commands", self._commands[tenant] + 1)
            self._commands[tenant] += 1
        try:
            yield
        finally:
            with self._lock:
                self._commands[tenant] -= 1
