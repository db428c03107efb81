"""The low-level client, which takes ids."""

import secrets
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from datetime import timedelta
from typing import ClassVar, Self

from agentfense_client import messages, types
from agentfense_client.command_calls import CommandCalls
from agentfense_client.connection import Connection, message_for
from agentfense_client.credentials import Credentials
from agentfense_client.forwarding import Forwarding
from agentfense_client.presets import RuleLike
from agentfense_client.retry import RetryPolicy
from agentfense_client.transport import AsyncioTransport, Transport
from agentfense_client.types import ResourceLimits, RuntimeType
from agentfense_proto import errors

DEFAULT_ENDPOINT = "localhost:9000"


class AsyncSandboxClient(CommandCalls):
    _transport_class: ClassVar[type[Transport]] = AsyncioTransport

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        secure: bool | Credentials = False,
        *,
        retry: RetryPolicy | None = None,
    ) -> None:
        self._connection = Connection(self._transport_class(endpoint, secure), retry or RetryPolicy())

    async def close(self) -> None:
        await self._connection.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def list_presets(self) -> dict[str, list[types.PermissionRule]]:
        """The server's presets, its operator's own among them."""
        response = await self._connection.call("ListPresets")
        return {preset.name: messages.rules(preset.permissions) for preset in response.presets}

    async def audit(
        self, sandbox_id: str = "", *, follow: bool = False
    ) -> AsyncGenerator[types.AuditEvent, None]:
        """The tenant's events, oldest first. With `follow`, it goes on with new ones."""
        after, wait = 0, messages.duration(2 if follow else 0)
        while True:
            page = await self._connection.call("ReadAudit", of_sandbox=sandbox_id, after_id=after, wait=wait)
            for event in page.events:
                after = event.id
                yield messages.audit_event(event)
            if not page.events and not follow:
                return

    async def list_usage(self) -> list[types.Usage]:
        return [messages.usage(each) for each in (await self._connection.call("ListUsage")).sandboxes]

    async def create_sandbox(
        self,
        codebase_id: str,
        permissions: Iterable[RuleLike] | None = None,
        labels: Mapping[str, str] | None = None,
        expires_in: timedelta | None = None,
        runtime: RuntimeType = RuntimeType.BWRAP,
        image: str | None = None,
        resources: ResourceLimits | None = None,
        *,
        network: str | None = None,
        isolated: bool = False,
    ) -> types.Sandbox:
        labels = dict(labels or {})
        if network is not None:
            labels["agentfense.network"] = network
        if isolated:
            labels["agentfense.isolated"] = "true"
        created = await self._connection.call(
            "CreateSandbox",
            codebase_id=codebase_id,
            permissions=messages.rule_messages(permissions or ()),
            labels=labels,
            expires_in=messages.duration(expires_in),
            runtime=messages.runtime_name(runtime),
            image=image,
            resources=resources and resources.to_dict(),
            idempotency_key=secrets.token_hex(),
        )
        return messages.sandbox(created)

    async def get_sandbox(self, sandbox_id: str) -> types.Sandbox:
        return messages.sandbox(await self._connection.call("GetSandbox", sandbox_id=sandbox_id))

    async def list_sandboxes(self, codebase_id: str | None = None) -> list[types.Sandbox]:
        response = await self._connection.call("ListSandboxes", codebase_id=codebase_id)
        return [messages.sandbox(each) for each in response.sandboxes]

    async def start_sandbox(self, sandbox_id: str) -> types.Sandbox:
        return messages.sandbox(await self._connection.call("StartSandbox", sandbox_id=sandbox_id))

    async def stop_sandbox(self, sandbox_id: str) -> types.Sandbox:
        return messages.sandbox(await self._connection.call("StopSandbox", sandbox_id=sandbox_id))

    async def destroy_sandbox(self, sandbox_id: str, *, discard_changes: bool = False) -> None:
        """With `discard_changes`, what it wrote that nobody has looked at yet never reaches the codebase."""
        await self._connection.remove(
            "DestroySandbox",
            errors.SandboxNotFoundError,
            sandbox_id=sandbox_id,
            discard_changes=discard_changes,
        )

    async def forward(
        self,
        sandbox_id: str,
        port: int,
        local_port: int = 0,
        *,
        on_error: Callable[[errors.SandboxError], object] | None = None,
    ) -> Forwarding:
        """Listens on this machine's loopback, and carries each connection to `port` in the sandbox."""
        if not 0 < port < 65_536:
            raise errors.InvalidConfigurationError(
                f"There is no port {port}", hint="Use one from 1 to 65535."
            )
        if (status := (await self.get_sandbox(sandbox_id)).status) != types.SandboxStatus.RUNNING:
            raise errors.SandboxNotRunningError(sandbox_id, status)
        first = message_for("Forward", sandbox_id=sandbox_id, port=port)
        return Forwarding(self._connection.blocking_twin(), first, local_port, on_error)
