"""Commands that callers refer to by id: interactive ones, and those that run in the background."""

import contextvars
import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import CommandNotFoundError, InvalidConfigurationError, SandboxError
from agentfense_runtimes.execution import KILLED, Execution
from agentfense_server.commands.output_capture import pause_for_dropped
from agentfense_server.serving.bulk_message import Bulk

if TYPE_CHECKING:
    from agentfense_server.commands.command_run import CommandRun

log = logging.getLogger(__name__)

MAX_HELD_OUTPUT = 8 << 20
_MAX_HELD_CHUNKS = 50_000
_MAX_FINISHED = 32
_MERGED_BELOW_BYTES = 4096


class Background:
    """Holds a command's latest output, so that it never waits for a reader."""

    def __init__(self, events: Iterator[Bulk[pb.ExecOutput]]) -> None:
        self.result: pb.ExecResult | None = None
        self._chunks: deque[tuple[pb.ExecOutput.OutputType, bytes]] = deque()
        self._start = self._end = 0
        self._changed = threading.Condition()
        threading.Thread(
            target=contextvars.copy_context().run,
            args=[self._collect, events],
            name="background",
            daemon=True,
        ).start()

    def read(self, offset: int, seconds: float, *, wait_for_end: bool) -> pb.ReadCommandResponse:
        with self._changed:
            if not self._changed.wait_for(
                lambda: self.result is not None or (not wait_for_end and self._end > offset), seconds
            ):
                return pb.ReadCommandResponse(next_offset=offset)
            unread, position = [], self._end
            for kind, data in reversed(self._chunks):
                if position <= offset:
                    break
                position -= len(data)
                unread.append(pb.ExecOutput(type=kind, data=data[max(offset - position, 0) :]))
            dropped = max(self._start - offset, 0)
            return pb.ReadCommandResponse(
                output=unread[::-1], next_offset=self._end, dropped_bytes=dropped, result=self.result
            )

    def _collect(self, events: Iterator[Bulk[pb.ExecOutput]]) -> None:
        try:
            for event in events:
                if event.rest.HasField("result"):
                    result = event.rest.result
                else:
                    self._add(event.rest.type, event.data)
                    if self._start:
                        pause_for_dropped(len(event.data))
        except Exception:
            log.exception("a background command failed")
            result = pb.ExecResult(exit_code=KILLED, error=to_status(SandboxError()).SerializeToString())
        with self._changed:
            self.result = result
            self._changed.notify_all()

    def _add(self, kind: pb.ExecOutput.OutputType, data: bytes) -> None:
        with self._changed:
            self._end += len(data)
            if (
                self._chunks
                and self._chunks[-1][0] == kind
                and len(self._chunks[-1][1]) < _MERGED_BELOW_BYTES
            ):
                data = self._chunks.pop()[1] + data
            self._chunks.append((kind, data))
            while self._end - self._start > MAX_HELD_OUTPUT or len(self._chunks) > _MAX_HELD_CHUNKS:
                self._start += len(self._chunks.popleft()[1])
            self._changed.notify_all()


class NamedCommands:
    """Those of one sandbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[str, CommandRun] = {}
        self._background: dict[str, Background] = {}

    def start_in_background(self, command_id: str, run: "CommandRun") -> None:
        with self._lock:
            if command_id in self._background:
                return
            self._check_unused(command_id)
            events = run.stream(announce_start=True)
            next(events)
            self._runs[command_id], self._background[command_id] = run, Background(events)
            finished = [name for name, each in self._background.items() if each.result is not None]
            for name in finished[:-_MAX_FINISHED]:
                del self._background[name], self._runs[name]

    @contextmanager
    def while_running(self, command_id: str, run: "CommandRun") -> Iterator[None]:
        with self._lock:
            self._check_unused(command_id)
            self._runs[command_id] = run
        try:
            yield
        finally:
            del self._runs[command_id]

    def background(self, command_id: str) -> Background:
        if found := self._background.get(command_id):
            return found
        raise CommandNotFoundError(command_id=command_id)

    def execution(self, command_id: str) -> Execution:
        if (run := self._runs.get(command_id)) and run.execution:
            return run.execution
        raise CommandNotFoundError(command_id=command_id)

    def _check_unused(self, command_id: str) -> None:
        if not 0 < len(command_id) <= 100 or command_id in self._runs:
            raise InvalidConfigurationError(
                "The command_id is missing, too long or in use", hint="Give each command a new random id."
            )
