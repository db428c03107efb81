"""Calls with typed errors and retries."""

from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Iterable,
)
from contextlib import aclosing
from itertools import count
from typing import Any, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from agentfense_client.retry import RetryPolicy
from agentfense_client.transport import BlockingTransport, Requests, Transport
from agentfense_proto import errors
from agentfense_proto.error_wire import from_serialized_status
from agentfense_proto.methods import METHODS

T = TypeVar("T")

_STATUS_DETAILS = "grpc-status-details-bin"
# How gRPC words the failure of a call that found no connection, and so was never sent.
_NEVER_SENT = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
_REFUSED_BEFORE_THE_START = (
    errors.SessionBusyError,
    errors.SandboxNotRunningError,
    errors.QuotaExceededError,
    errors.ServerStoppingError,
)


def message_for(name: str, /, **fields: Any) -> Any:
    try:
        return GetMessageClass(METHODS[name].input_type)(**fields)
    except (TypeError, ValueError) as error:
        raise errors.InvalidConfigurationError(f"An argument of {name} is not valid: {error}") from None


def was_never_sent(error: errors.SandboxError) -> bool:
    return type(error) is errors.ConnectionError and (error.details or "").startswith(_NEVER_SENT)


def certainly_did_not_start(error: errors.SandboxError) -> bool:
    """An error that follows a command comes inside its result, so never through here."""
    return was_never_sent(error) or isinstance(error, _REFUSED_BEFORE_THE_START)


class Connection:
    def __init__(self, transport: Transport, retry: RetryPolicy) -> None:
        self.transport, self._retry = transport, retry

    def blocking_twin(self) -> "Connection":
        """Another connection to the same server, for use from threads."""
        return Connection(BlockingTransport(self.transport.endpoint, self.transport.credentials), self._retry)

    async def call(self, name: str, /, **fields: Any) -> Any:
        """For a call that does no harm when it is repeated."""
        request = message_for(name, **fields)
        return await self.retrying(lambda: self._once(name, request))

    async def remove(self, name: str, gone: type[errors.SandboxError], /, **fields: Any) -> None:
        """An attempt whose answer was lost may have done the removal."""
        request, attempts = message_for(name, **fields), count()

        async def attempt() -> None:
            is_repeat = next(attempts) > 0
            try:
                await self._once(name, request)
            except gone:
                if not is_repeat:
                    raise

        await self.retrying(attempt)

    async def run_command(self, name: str, /, **fields: Any) -> Any:
        request = message_for(name, **fields)
        return await self.retrying(lambda: self._once(name, request), certainly_did_not_start)

    async def upload(self, name: str, source: Iterable[Any], codebase_id: str, path: str) -> Any:
        """One attempt."""
        requests = Requests(source)
        try:
            return await self._once(name, requests)
        except errors.SandboxError as error:
            if requests.failure:
                raise requests.failure from None
            if isinstance(error, errors.ConnectionError) and not was_never_sent(error):
                raise errors.UploadInterruptedError(
                    error.endpoint, error.details, file_path=path, codebase_id=codebase_id
                ) from None
            raise

    async def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        """One attempt."""
        try:
            async with aclosing(self.transport.responses(name, request)) as responses:
                async for response in responses:
                    yield response
        except grpc.RpcError as error:
            raise self._typed(error) from None

    async def command_responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        async def begin() -> tuple[AsyncGenerator[Any, None], Any]:
            responses = self.responses(name, request)
            return responses, await anext(responses, None)

        responses, response = await self.retrying(begin, certainly_did_not_start)
        async with aclosing(responses):
            while response is not None:
                yield response
                response = await anext(responses, None)

    async def retrying(
        self,
        attempt: Callable[[], Awaitable[T]],
        is_safe: Callable[[errors.SandboxError], bool] = lambda _: True,
    ) -> T:
        number = 0
        while True:
            number += 1
            try:
                return await attempt()
            except errors.SandboxError as error:
                if (pause := self._retry.pause_after(number, error)) is None or not is_safe(error):
                    raise
            await self.transport.sleep(pause)

    async def _once(self, name: str, request: Any) -> Any:
        try:
            return await self.transport.call(name, request)
        except grpc.RpcError as error:
            raise self._typed(error) from None

    def _typed(self, error: Any) -> errors.SandboxError:
        for key, value in error.trailing_metadata() or ():
            if key == _STATUS_DETAILS:
                return from_serialized_status(value)
        status, details = error.code(), error.details()
        number = status.value[0]
        if status in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return errors.ConnectionError(self.transport.endpoint, details, number)
        if status is grpc.StatusCode.UNIMPLEMENTED:
            return errors.UnsupportedCallError(details=details)
        if status is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return errors.ResourceLimitExceededError(
                "message_size",
                "",
                details,
                message="A message is too large",
                hint="Send large data as a file.",
            )
        return errors.SandboxError(f"The call failed with {status.name}", details, number)
