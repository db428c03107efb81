"""The low-level client, which takes ids."""

import secrets
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from datetime import timedelta
from typing import ClassVar, Self

from agentfense_client import commands, messages, types
from agentfense_client.codebase_calls import LocalPath
from agentfense_client.commands import AsyncBackgroundCommand, AsyncInteraction, Event, Input
from agentfense_client.connection import Connection, message_for
from agentfense_client.credentials import Credentials
from agentfense_client.forwarding import Forwarding
from agentfense_client.messages import Seconds
from agentfense_client.presets import RuleLike
from agentfense_client.retry import RetryPolicy
from agentfense_client.review_calls import ReviewCalls
from agentfense_client.session import AsyncSessionWrapper
from agentfense_client.transport import AsyncioTransport, Transport
from agentfense_client.tree_sender import Progress
from agentfense_client.types import ExecResult, FileInfo, Output, ResourceLimits, RuntimeType, Transfer
from agentfense_proto import errors
from agentfense_proto.sandbox_pb2 import SandboxFileChunk

DEFAULT_ENDPOINT = "localhost:9000"
_LARGEST_INLINE_STDIN = 1 << 20


class AsyncSandboxClient(ReviewCalls):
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

    async def exec(
        self,
        sandbox_id: str,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        max_output_bytes: int = commands.DEFAULT_MAX_OUTPUT_BYTES,
        grant: str | None = None,
    ) -> ExecResult:
        """`stdin` may also be a file or an iterable, and is then streamed."""
        if (inline := _inline(stdin)) is None:
            return await self.interact(
                sandbox_id, command, stdin or b"", env, workdir, timeout, grant=grant
            ).result(max_output_bytes)
        fields = messages.exec_fields(sandbox_id, command, env, workdir, timeout, grant)
        exact = {"max_output_bytes": max_output_bytes}
        return messages.result(
            await self._connection.run_command("Exec", **fields, stdin_bytes=inline, exact=exact), command
        )

    def stream(
        self,
        sandbox_id: str,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        grant: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yields each `Output` as it comes, and last an `ExecResult`. Closing it early kills the command."""
        if (inline := _inline(stdin)) is None:
            return self.interact(
                sandbox_id, command, stdin or b"", env, workdir, timeout, grant=grant
            ).events()
        fields = messages.exec_fields(sandbox_id, command, env, workdir, timeout, grant)
        request = message_for("ExecStream", **fields, stdin_bytes=inline, exact={})
        return commands.events(self._connection.command_responses("ExecStream", request), command)

    async def exec_stream(
        self,
        sandbox_id: str,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """The bytes of stdout and stderr, mixed. `stream` tells them apart."""
        async with aclosing(self.stream(sandbox_id, command, stdin, env, workdir, timeout)) as events:
            async for event in events:
                if isinstance(event, Output):
                    yield event.data

    def interact(
        self,
        sandbox_id: str,
        command: str,
        stdin: Input,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        terminal_size: tuple[int, int] | None = None,
        grant: str | None = None,
    ) -> AsyncInteraction:
        """With `terminal_size` in rows and columns, the command gets a terminal."""
        start = messages.exec_fields(sandbox_id, command, env, workdir, timeout, grant)
        start["command_id"] = secrets.token_hex(12)
        start["terminal"] = terminal_size and dict(zip(("rows", "columns"), terminal_size, strict=True))
        return AsyncInteraction(self._connection, start, stdin)

    async def start_command(
        self,
        sandbox_id: str,
        command: str,
        stdin: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        grant: str | None = None,
    ) -> AsyncBackgroundCommand:
        fields, command_id = (
            messages.exec_fields(sandbox_id, command, env, workdir, timeout, grant),
            secrets.token_hex(12),
        )
        await self._connection.run_command(
            "StartCommand", **fields, stdin_bytes=messages.as_bytes(stdin or b""), command_id=command_id
        )
        return AsyncBackgroundCommand(self._connection, sandbox_id, command_id, command)

    async def grant(
        self,
        sandbox_id: str,
        command: str,
        *,
        hosts: Iterable[str] = (),
        write: Iterable[str] = (),
        read: Iterable[str] = (),
        ttl: Seconds | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        stdin: str | bytes | None = None,
    ) -> str:
        """A token that lets exactly this command, once, use hosts and paths that are marked as "ask"."""
        if (inline := _inline(stdin)) is None:
            raise errors.InvalidConfigurationError(
                f"A granted command's stdin may have {_LARGEST_INLINE_STDIN} bytes", hint="Put it in a file."
            )
        granted = await self._connection.call(
            "CreateGrant",
            sandbox_id=sandbox_id,
            command=command,
            env=env,
            workdir=workdir,
            stdin=inline,
            hosts=messages.as_list(hosts),
            write=messages.as_list(write),
            read=messages.as_list(read),
            ttl=messages.duration(ttl),
        )
        return str(granted.token)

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

    def get_command(self, sandbox_id: str, command_id: str) -> AsyncBackgroundCommand:
        """A handle on a background command that was started earlier, perhaps by another client."""
        return AsyncBackgroundCommand(self._connection, sandbox_id, command_id, "")

    async def create_session(
        self, sandbox_id: str, shell: str = "/bin/sh", env: Mapping[str, str] | None = None
    ) -> AsyncSessionWrapper:
        created = await self._connection.call(
            "CreateSession", sandbox_id=sandbox_id, shell=shell, env=env, idempotency_key=secrets.token_hex()
        )
        return AsyncSessionWrapper(self, messages.session(created))

    session = create_session

    async def get_session(self, session_id: str) -> types.Session:
        return messages.session(await self._connection.call("GetSession", session_id=session_id))

    async def list_sessions(self, sandbox_id: str) -> list[types.Session]:
        response = await self._connection.call("ListSessions", sandbox_id=sandbox_id)
        return [messages.session(each) for each in response.sessions]

    async def destroy_session(self, session_id: str) -> None:
        await self._connection.call("DestroySession", session_id=session_id)

    async def session_exec(self, session_id: str, command: str, timeout: Seconds | None = None) -> ExecResult:
        finished = await self._connection.run_command(
            "SessionExec",
            session_id=session_id,
            command=command,
            timeout=messages.duration(timeout),
            exact={},
        )
        return messages.result(finished, command)

    def session_stream(
        self, session_id: str, command: str, timeout: Seconds | None = None
    ) -> AsyncGenerator[Event, None]:
        request = message_for(
            "SessionExecStream",
            session_id=session_id,
            command=command,
            timeout=messages.duration(timeout),
            exact={},
        )
        return commands.events(self._connection.command_responses("SessionExecStream", request), command)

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


def _inline(stdin: Input | None) -> bytes | None:
    """None if it is to be streamed."""
    if stdin is None or (isinstance(stdin, str | bytes) and len(stdin) <= _LARGEST_INLINE_STDIN):
        return messages.as_bytes(stdin or b"")
    return None
