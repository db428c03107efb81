"""The two ways to reach a server. All logic above this is written once, as coroutines.

Over `BlockingTransport` those never suspend, so the synchronous classes run them without an event loop.
"""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from agentfense_client.credentials import Credentials
from agentfense_proto.methods import METHODS, call_kind, route

T = TypeVar("T")

_LOCAL = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+")
_OPTIONS = [
    ("grpc.max_receive_message_length", 300 << 20),
    # A retry policy has its own pauses, so the channel must not sit them out in a back-off of its own.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]


class Requests:
    """A stream of requests whose source may fail, as a file that cannot be read does.

    gRPC would log such an exception and hide it. Here it cancels the call, and is left in `failure`.
    """

    def __init__(self, source: Iterable[Any] | AsyncIterator[Any]) -> None:
        self.failure: Exception | None = None
        self._source = source
        self._call: Future[Any] = Future()
        self._awaited: Future[Any] = Future()

    def send_with(self, method: Callable[[Iterator[Any]], Any]) -> Any:
        """Returns the call."""
        source = self._source
        messages = (
            self._from_loop(source, asyncio.get_running_loop())
            if isinstance(source, AsyncIterator)
            else source
        )
        call = method(self._guarded(messages))
        self._call.set_result(call)
        call.add_done_callback(lambda _: self._awaited.cancel())
        return call

    def _guarded(self, messages: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from messages
        except Exception as error:
            self.failure = error
            self._call.result().cancel()

    def _from_loop(self, messages: AsyncIterator[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
        async def take() -> Any:
            return await anext(messages, None)

        with suppress(CancelledError):  # The call has ended, or the loop is closing.
            while not loop.is_closed():
                self._awaited = asyncio.run_coroutine_threadsafe(take(), loop)
                if self._call.result().done():
                    self._awaited.cancel()
                if (message := self._awaited.result()) is None:
                    return
                yield message


class Transport(ABC):
    """Connects at the first call, and again at the first after `close`."""

    _grpc: Any

    def __init__(self, endpoint: str, secure: bool | Credentials) -> None:
        self.endpoint = endpoint
        self.credentials = secure if isinstance(secure, Credentials) else Credentials(tls=secure)
        self._is_local = bool(_LOCAL.fullmatch(endpoint))
        self._metadata = self.credentials.metadata(self._is_local)
        self._channel: Any = None
        self._methods: dict[str, Any] = {}

    @abstractmethod
    async def call(self, name: str, request: Any) -> Any:
        """`request` is a message, or `Requests` for a method that streams its requests."""

    @abstractmethod
    def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        """Closing the generator cancels the call."""

    @abstractmethod
    async def offload(self, work: Callable[[], T]) -> T:
        """Runs something that blocks, such as disk access."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    def _method(self, name: str, *, as_future: bool = False) -> Any:
        if self._channel is None:
            options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not self._is_local))]
            if self.credentials.tls:
                self._channel = self._grpc.secure_channel(
                    self.endpoint, self.credentials.for_channel(), options
                )
            else:
                self._channel = self._grpc.insecure_channel(self.endpoint, options)
        if name not in self._methods:
            descriptor = METHODS[name]
            self._methods[name] = getattr(self._channel, call_kind(descriptor))(
                route(descriptor),
                GetMessageClass(descriptor.input_type).SerializeToString,
                GetMessageClass(descriptor.output_type).FromString,
            )
        method = self._methods[name]
        return partial(method.future if as_future else method, metadata=self._metadata)

    def _take_channel(self) -> Any:
        channel, self._channel, self._methods = self._channel, None, {}
        return channel


class BlockingTransport(Transport):
    _grpc = grpc

    async def call(self, name: str, request: Any) -> Any:
        if not isinstance(request, Requests):
            return self._method(name)(request)
        call = request.send_with(self._method(name, as_future=True))
        try:
            return _result_of(call)
        finally:
            call.cancel()

    async def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        method = self._method(name)
        call = request.send_with(method) if isinstance(request, Requests) else method(request)
        try:
            for response in call:
                yield response
        finally:
            call.cancel()

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        if channel := self._take_channel():
            channel.close()


class AsyncioTransport(Transport):
    """Calls that stream their requests go over a blocking channel, each in a thread.

    When a server ends a call while grpc.aio is writing to it, grpc.aio replaces the server's status with
    an internal error of its own.
    """

    _grpc = grpc.aio

    def __init__(self, endpoint: str, secure: bool | Credentials) -> None:
        super().__init__(endpoint, secure)
        self._blocking = BlockingTransport(endpoint, secure)

    async def call(self, name: str, request: Any) -> Any:
        if not isinstance(request, Requests):
            return await self._method(name)(request)
        call = request.send_with(self._blocking._method(name, as_future=True))
        with _in_own_thread(call) as run:
            return await run(lambda: _result_of(call))

    async def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        if isinstance(request, Requests):
            call = request.send_with(self._blocking._method(name))
            with _in_own_thread(call) as run:
                while (response := await run(lambda: next(call, None))) is not None:
                    yield response
            return
        call = self._method(name)(request)
        try:
            async for response in call:
                yield response
        finally:
            call.cancel()

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._blocking.close()
        if channel := self._take_channel():
            await channel.close()


@contextmanager
def _in_own_thread(call: Any) -> Iterator[Callable[[Callable[[], Any]], Awaitable[Any]]]:
    """A long call would hold one of the few threads that the loop shares."""
    thread = ThreadPoolExecutor(1)
    try:
        yield partial(asyncio.get_running_loop().run_in_executor, thread)
    finally:
        call.cancel()
        thread.shutdown(wait=False)


def _result_of(call: Any) -> Any:
    try:
        return call.result()
    except grpc.FutureCancelledError:
        raise call from None  # It is also an RpcError, with the status CANCELLED.
