"""The client's calls that run commands, directly or in a session."""

import secrets
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing

from agentfense_client import commands, messages, types
from agentfense_client.commands import AsyncBackgroundCommand, AsyncInteraction, Event, Input
from agentfense_client.connection import message_for
from agentfense_client.messages import Seconds
from agentfense_client.sandbox_file_calls import SandboxFileCalls
from agentfense_client.session import AsyncSessionWrapper
from agentfense_client.types import ExecResult, Output
from agentfense_proto import errors

_LARGEST_INLINE_STDIN = 1 << 20


class CommandCalls(SandboxFileCalls):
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


def _inline(stdin: Input | None) -> bytes | None:
    """None if it is to be streamed."""
    if stdin is None or (isinstance(stdin, str | bytes) and len(stdin) <= _LARGEST_INLINE_STDIN):
        return messages.as_bytes(stdin or b"")
    return None
