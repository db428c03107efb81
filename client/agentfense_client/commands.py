"""Handles on things that run in a sandbox: streams, background commands and shell sessions."""

import signal as signals
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, runtime_checkable

from agentfense_client import messages
from agentfense_client.connection import Connection, message_for
from agentfense_client.messages import Seconds
from agentfense_client.transport import Requests
from agentfense_client.types import ExecResult, NewOutput, Output
from agentfense_proto.errors import InvalidConfigurationError, OutputLimitError, SandboxError
from agentfense_proto.sandbox_pb2 import ExecInput, ExecOutput, ReadCommandResponse
from agentfense_proto.tree_chunks import PART_BYTES

DEFAULT_MAX_OUTPUT_BYTES = 32 << 20
_LONG_POLL_SECONDS = 30
_KILLED = 137


@runtime_checkable
class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


Input = str | bytes | Readable | Iterable[bytes | str] | AsyncIterable[bytes | str]
Event = Output | ExecResult


def in_parts(source: str | bytes | Readable | Iterable[bytes | str]) -> Iterator[bytes]:
    if isinstance(source, str | bytes | bytearray):
        source = [source]
    elif isinstance(source, Readable):
        # read1 returns what has arrived, where read would wait for a whole part.
        read = partial(getattr(source, "read1", source.read), PART_BYTES)
        source = iter(lambda: read() or None, None)
    for piece in source:
        data = messages.as_bytes(piece)
        yield from (data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES))


async def events(responses: AsyncGenerator[ExecOutput, None], command: str) -> AsyncGenerator[Event, None]:
    async with aclosing(responses):
        async for response in responses:
            if response.HasField("result"):
                yield messages.result(response.result, command)
            elif response.data:
                yield messages.output(response)


async def collected(each: AsyncGenerator[Event, None], command: str, limit: int) -> ExecResult:
    """The result of a streamed command, with the output that a unary one would have."""
    output = {"stdout": bytearray(), "stderr": bytearray()}

    def completed(result: ExecResult) -> ExecResult:
        return messages.with_output(result, bytes(output["stdout"]), bytes(output["stderr"]))

    try:
        async with aclosing(each):
            async for event in each:
                if isinstance(event, ExecResult):
                    return completed(event)
                room = limit - sum(map(len, output.values()))
                output[event.stream] += event.data[:room]
                if len(event.data) > room:
                    break
    except SandboxError as error:
        if error.result is None:
            raise
        raise messages.following(error, completed(error.result)) from None
    killed = ExecResult("", "", _KILLED, command=command)
    raise messages.following(OutputLimitError("output", str(limit)), completed(killed))


class AsyncCommand:
    """A command that can be sent signals."""

    def __init__(self, connection: Connection, sandbox_id: str, command_id: str, command: str) -> None:
        self.id, self.command = command_id, command
        self._connection = connection
        self._address = {"sandbox_id": sandbox_id, "command_id": command_id}

    async def signal(self, signal: int | str = "SIGTERM") -> None:
        """Sends it to every process that the command started. A number is read as this system's."""
        name = next((each.name for each in signals.Signals if each == signal), str(signal))
        await self._connection.run_command("ControlCommand", **self._address, signal=name)


class AsyncInteraction(AsyncCommand):
    """A command with streamed input. It starts when `events` is first read, and dies when that is closed."""

    def __init__(self, connection: Connection, start: dict[str, Any], stdin: Input) -> None:
        super().__init__(connection, start["sandbox_id"], start["command_id"], start["command"])
        self.has_started = self._was_begun = False
        self._start, self._stdin = message_for("Interact", start=start), stdin

    async def resize(self, rows: int, columns: int) -> None:
        await self._connection.call(
            "ControlCommand", **self._address, resize={"rows": rows, "columns": columns}
        )

    async def events(self) -> AsyncGenerator[Event, None]:
        """Its output as it comes, and last its result."""
        async with aclosing(events(self._responses(), self.command)) as each:
            async for event in each:
                yield event

    async def result(self, max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES) -> ExecResult:
        """In place of `events`: runs it to its end, and returns all its output in the result."""
        return await collected(self.events(), self.command, max_output_bytes)

    async def _responses(self) -> AsyncGenerator[ExecOutput, None]:
        if self._was_begun:
            raise InvalidConfigurationError(
                "This command has already run", hint="Call interact() for another run."
            )
        self._was_begun = True
        # The input can be read only once, so it is the server's presence that is tried again, not this call.
        await self._connection.call("GetSandbox", sandbox_id=self._address["sandbox_id"])
        stdin = self._stdin
        requests = Requests(
            self._async_inputs(stdin) if isinstance(stdin, AsyncIterable) else self._inputs(stdin)
        )
        try:
            async with aclosing(self._connection.responses("Interact", requests)) as responses:
                async for response in responses:
                    self.has_started = True
                    if requests.failure:
                        break
                    yield response
        except SandboxError:
            if not requests.failure:
                raise
        if requests.failure:
            raise requests.failure

    def _inputs(self, stdin: str | bytes | Readable | Iterable[bytes | str]) -> Iterator[ExecInput]:
        yield self._start
        yield from (ExecInput(stdin=part) for part in in_parts(stdin))
        yield ExecInput(end_of_stdin=True)

    async def _async_inputs(self, stdin: AsyncIterable[bytes | str]) -> AsyncIterator[ExecInput]:
        yield self._start
        async for piece in stdin:
            for part in in_parts(piece):
                yield ExecInput(stdin=part)
        yield ExecInput(end_of_stdin=True)


class AsyncBackgroundCommand(AsyncCommand):
    """It runs on the server whether or not a client is connected."""

    _offset = 0

    async def read_output(self, timeout: Seconds = 0) -> NewOutput:
        """What it wrote since the last read. With a timeout, waits that long for there to be any."""
        response = await self._read(self._offset, timeout, wait_for_end=False)
        self._offset = response.next_offset
        return NewOutput(*_streams(response), response.dropped_bytes, response.HasField("result"))

    async def wait(self, timeout: Seconds | None = None) -> ExecResult:
        """Its result, with all the output that the server holds. TimeoutError leaves it running."""
        response = await self._read(0, timeout, wait_for_end=True)
        if not response.HasField("result"):
            raise TimeoutError(f"The command is still running: {self.command[:100]}")
        result = messages.result(response.result, self.command, _streams(response))
        result.dropped_bytes = response.dropped_bytes
        return result

    async def _read(self, offset: int, timeout: Seconds | None, *, wait_for_end: bool) -> ReadCommandResponse:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while True:
            wait = messages.duration(min(max(deadline - time.monotonic(), 0), _LONG_POLL_SECONDS))
            response: ReadCommandResponse = await self._connection.call(
                "ReadCommand", **self._address, offset=offset, wait=wait, wait_for_end=wait_for_end
            )
            if response.output or response.HasField("result") or time.monotonic() >= deadline:
                return response


def _streams(response: ReadCommandResponse) -> tuple[bytes, bytes]:
    stdout, stderr = (
        b"".join(each.data for each in response.output if each.type == kind)
        for kind in (ExecOutput.OUTPUT_TYPE_STDOUT, ExecOutput.OUTPUT_TYPE_STDERR)
    )
    return stdout, stderr
