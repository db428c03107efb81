"""Runs one command for a caller, and turns its outcome into a result or an error."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import OutputLimitError, SandboxError, SessionClosedError
from agentfense_runtimes.execution import Execution, Interruption, Outcome
from agentfense_runtimes.live_sandbox import LiveSandbox
from agentfense_runtimes.output_pipes import Stream
from agentfense_runtimes.workspace.workspace import SandboxEndedError
from agentfense_server.commands.command_errors import OUTPUT_SEARCHED_BYTES, denials_told_of, error_for
from agentfense_server.commands.output_capture import Capture, fit, pause_for_dropped
from agentfense_server.sandboxes.sandbox import Sandbox
from agentfense_server.serving.api import Call, wire_text
from agentfense_server.serving.bulk_message import Bulk

_MAX_RESULT_BYTES = (4 << 20) - 64  # What a gRPC client accepts by default, less the fields' own headers.
_MAX_TEXT_LENGTH = 1000
_CANNOT_RUN = 126
_HEADS = {
    Stream.STDOUT: pb.ExecOutput(type=pb.ExecOutput.OUTPUT_TYPE_STDOUT),
    Stream.STDERR: pb.ExecOutput(type=pb.ExecOutput.OUTPUT_TYPE_STDERR),
}

Captures = dict[Stream, Capture]
Begin = Callable[[LiveSandbox], AbstractContextManager[Execution]]
"""Leaving its block kills the command if it still runs."""
Output = Bulk[pb.ExecOutput]


@dataclass
class CommandRun:
    sandbox: Sandbox
    command: str
    begin: Begin
    context: Call | None
    """The call whose end cancels the command."""
    raise_on_denial: bool
    exact_output_limit: int | None
    """None for a caller that knows only the published messages."""
    session_id: str = ""
    is_granted: bool = False
    execution: Execution | None = None

    def result(self) -> pb.ExecResult:
        limit = self.exact_output_limit
        captures = {stream: Capture(limit or _MAX_RESULT_BYTES) for stream in Stream}
        stdout, stderr = captures.values()
        with self._running() as execution:
            for stream, data in execution.output():
                room = len(data) if limit is None else limit - stdout.total - stderr.total
                captures[stream].add(data[:room])
                if limit is None and captures[stream].total > _MAX_RESULT_BYTES:
                    pause_for_dropped(len(data))
                if limit is not None and len(data) > room:
                    execution.interrupt(Interruption.TOO_MUCH_OUTPUT)
                    overflow = OutputLimitError("output", str(limit), command=self.command)
                    break
            else:
                overflow = None
        result = self._result(execution, captures, overflow)
        if limit is None:
            result.stdout, result.stderr = fit(stdout, stderr, _MAX_RESULT_BYTES - result.ByteSize())
        else:
            result.stdout_bytes, result.stderr_bytes = stdout.kept(), stderr.kept()
        return result

    def stream(self, *, announce_start: bool = False) -> Iterator[Output]:
        captures = {stream: Capture(2 * OUTPUT_SEARCHED_BYTES) for stream in Stream}
        with self._running() as execution:
            # This generator stands still while the client does not read, and the timeout must not.
            watchdog = threading.Timer(execution.timeout, execution.interrupt, [Interruption.TIMEOUT])
            watchdog.daemon = True
            watchdog.start()
            try:
                if announce_start:
                    yield Bulk(pb.ExecOutput())
                for stream, data in execution.output():
                    captures[stream].add(data)
                    yield Bulk(_HEADS[stream], data)
            finally:
                watchdog.cancel()
        result = self._result(execution, captures)
        if self.exact_output_limit is not None:
            yield Bulk(pb.ExecOutput(result=result))

    @contextmanager
    def _running(self) -> Iterator[Execution]:
        with self.sandbox.command_under_way() as live, self.begin(live) as execution:
            self.execution = execution
            self.sandbox.audit("command", command=self.command, session=self.session_id or None)

            def cancel() -> None:
                # gRPC calls this at the end of every call, in the thread that serves all others.
                if execution.outcome is None:
                    threading.Thread(target=execution.interrupt, args=[Interruption.CANCELLED]).start()

            if self.context is not None and not self.context.add_callback(cancel):
                execution.interrupt(Interruption.CANCELLED)
            yield execution

    def _result(
        self, execution: Execution, captures: Captures, error: SandboxError | None = None
    ) -> pb.ExecResult:
        outcome = execution.outcome
        assert outcome is not None
        if (
            outcome.exit_code not in (0, _CANNOT_RUN)
            and not outcome.had_gate
            and self.sandbox.reports_denials
        ):
            with suppress(SandboxError, SandboxEndedError):  # It has stopped meanwhile.
                stderr = captures[Stream.STDERR].end(OUTPUT_SEARCHED_BYTES)
                told = denials_told_of(stderr, lambda path: self.sandbox.running().is_public_file(path))
                outcome = outcome._replace(denials=outcome.denials + told)
        error = error or self._error(outcome, execution.timeout, captures)
        self.sandbox.audit(
            "exit", exit_code=outcome.exit_code, seconds=round(outcome.seconds, 3), error=error and error.code
        )
        if error and self.exact_output_limit is None:
            raise error
        result = pb.ExecResult(exit_code=outcome.exit_code)
        result.duration.FromNanoseconds(int(outcome.seconds * 1e9))
        for denial in outcome.denials:
            result.denials.add(
                operation=denial.operation,
                path=wire_text(denial.path[:4096]),
                reason=wire_text(denial.reason[:_MAX_TEXT_LENGTH]),
                rule=denial.rule and denial.rule[:_MAX_TEXT_LENGTH],
                needs=denial.needs,
            )
        if self.exact_output_limit is not None:
            result.peak_memory_bytes = outcome.usage.peak_memory_bytes
            result.cpu_time.FromNanoseconds(int(outcome.usage.cpu_seconds * 1e9))
            result.error = to_status(error).SerializeToString() if error else b""
        return result

    def _error(self, outcome: Outcome, timeout: float, captures: Captures) -> SandboxError | None:
        if outcome.interruption is Interruption.SANDBOX_ENDED:
            return self.sandbox.why_not_running()
        if outcome.interruption is Interruption.SESSION_CLOSED:
            return SessionClosedError(self.session_id, "It was closed while the command ran.")
        return error_for(
            outcome,
            self.command,
            captures[Stream.STDOUT],
            captures[Stream.STDERR],
            timeout=timeout,
            limits=self.sandbox.limits,
            disk_limit=self.sandbox.disk_limit_in_the_way,
            raise_on_denial=self.raise_on_denial,
            granted_over=self.sandbox.policy if self.is_granted else None,
        )
