"""A shell session."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from agentfense_client.commands import Event
from agentfense_client.messages import Seconds
from agentfense_client.types import ExecResult, Session, SessionStatus
from agentfense_proto.errors import SessionNotFoundError

if TYPE_CHECKING:
    from agentfense_client.command_calls import CommandCalls


class SessionFacts:
    @property
    def info(self) -> Session:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def sandbox_id(self) -> str:
        return self.info.sandbox_id

    @property
    def status(self) -> SessionStatus:
        return self.info.status

    @property
    def shell(self) -> str:
        return self.info.shell


class AsyncSessionWrapper(SessionFacts):
    """A shell that keeps its folder, variables, functions and jobs from one command to the next."""

    def __init__(self, client: "CommandCalls", session: Session) -> None:
        self._client, self._session = client, session

    @property
    def info(self) -> Session:
        return self._session

    async def exec(self, command: str, timeout: Seconds | None = None) -> ExecResult:
        return await self._client.session_exec(self.id, command, timeout)

    def stream(self, command: str, timeout: Seconds | None = None) -> AsyncGenerator[Event, None]:
        """Its output as it comes, and last its result."""
        return self._client.session_stream(self.id, command, timeout)

    async def close(self) -> None:
        with suppress(SessionNotFoundError):  # It went with its sandbox.
            await self._client.destroy_session(self.id)
        self._session.status = SessionStatus.CLOSED

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
