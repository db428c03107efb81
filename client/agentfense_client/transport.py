"""The two ways to reach a server. All logic above this is written once, as coroutines.

Over `BlockingTransport` those never suspend, so the synchronous classes run them without an event loop.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from agentfense_proto.methods import METHODS, call_kind, route

T = TypeVar("T")

_OPTIONS = [
    ("grpc.max_receive_message_length", 300 << 20),
    # A retry policy has its own pauses, so the channel must not sit them out in a back-off of its own.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]


class Transport(ABC):
    """Connects at the first call, and again at the first after `close`."""

    _grpc: Any

    def __init__(self, endpoint: str, secure: bool) -> None:
        self.endpoint, self._secure = endpoint, secure
        self._channel: Any = None
        self._methods: dict[str, Any] = {}

    @abstractmethod
    async def call(self, name: str, request: Any) -> Any:
        """`request` is a message, or an iterable of them for a method that streams its requests."""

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

    def _method(self, name: str) -> Any:
        if self._channel is None:
            is_local = self.endpoint.startswith(("localhost:", "127.", "[::1]:"))
            options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not is_local))]
            if self._secure:
                self._channel = self._grpc.secure_channel(
                    self.endpoint, grpc.ssl_channel_credentials(), options
                )
            else:
                self._channel = self._grpc.insecure_channel(self.endpoint, options)
        if name not in self._methods:
            method = METHODS[name]
            self._methods[name] = getattr(self._channel, call_kind(method))(
                route(method),
                GetMessageClass(method.input_type).SerializeToString,
                GetMessageClass(method.output_type).FromString,
            )
        return self._methods[name]

    def _take_channel(self) -> Any:
        channel, self._channel, self._methods = self._channel, None, {}
        return channel


class BlockingTransport(Transport):
    _grpc = grpc

    async def call(self, name: str, request: Any) -> Any:
        return self._method(name)(request)

    async def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        call = self._method(name)(request)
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

    def __init__(self, endpoint: str, secure: bool) -> None:
        super().__init__(endpoint, secure)
        self._blocking = BlockingTransport(endpoint, secure)

    async def call(self, name: str, request: Any) -> Any:
        if not METHODS[name].client_streaming:
            return await self._method(name)(request)
        call = self._blocking._method(name).future(request)
        with _in_own_thread(call) as run:
            return await run(call.result)

    async def responses(self, name: str, request: Any) -> AsyncGenerator[Any, None]:
        if METHODS[name].client_streaming:
            if isinstance(request, AsyncIterator):
                request = _from_loop(request, asyncio.get_running_loop())
            call = self._blocking._method(name)(request)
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


def _from_loop(messages: AsyncIterator[Any], loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    async def take() -> Any:
        return await anext(messages, None)

    with suppress(CancelledError):  # The loop is closing.
        while (
            not loop.is_closed()
            and (message := asyncio.run_coroutine_threadsafe(take(), loop).result()) is not None
        ):
            yield message
