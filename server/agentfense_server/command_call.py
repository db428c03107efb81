"""Ties a command to the call that asked for it: output, cancellation, and the result or error."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from grpc import ServicerContext

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.errors import SessionClosedError
from agentfense_runtimes.execution import Execution, Interruption, Outcome
from agentfense_runtimes.live_sandbox import LiveSandbox
from agentfense_runtimes.output_pipes import Stream
from agentfense_server.command_errors import OUTPUT_SEARCHED_BYTES, error_for
from agentfense_server.config import Config
from agentfense_server.output_capture import Capture, fit
from agentfense_server.requests import ON_DENIAL_LABEL
from agentfense_server.sandbox import Sandbox
from agentfense_server.transport import wire_text

_MAX_RESULT_BYTES = (4 << 20) - 64  # What a gRPC client accepts by default, less the fields' own headers.
_MAX_REASON_LENGTH = 1000
_OUTPUT_TYPES = {
    Stream.STDOUT: pb.ExecOutput.OUTPUT_TYPE_STDOUT,
    Stream.STDERR: pb.ExecOutput.OUTPUT_TYPE_STDERR,
}


@dataclass(frozen=True)
class CommandCall:
    sandbox: Sandbox
    command: str
    begin: Callable[[LiveSandbox], Execution]
    context: ServicerContext
    config: Config
    session_id: str = ""

    def result(self) -> pb.ExecResult:
        captures = {stream: Capture(_MAX_RESULT_BYTES) for stream in Stream}
        with self._running() as execution:
            for stream, data in execution.output():
                captures[stream].add(data)
        outcome = self._checked(execution, captures)
        result = pb.ExecResult(exit_code=outcome.exit_code)
        result.duration.FromNanoseconds(int(outcome.seconds * 1e9))
        for denial in outcome.denials:
            reason = wire_text(denial.reason[:_MAX_REASON_LENGTH])
            result.denials.add(operation=denial.operation, path=wire_text(denial.path[:4096]), reason=reason)
        budget = _MAX_RESULT_BYTES - result.ByteSize()
        result.stdout, result.stderr = fit(captures[Stream.STDOUT], captures[Stream.STDERR], budget)
        return result

    def stream(self) -> Iterator[pb.ExecOutput]:
        captures = {stream: Capture(2 * OUTPUT_SEARCHED_BYTES) for stream in Stream}
        with self._running() as execution:
            # This generator stands still while the client does not read, and the timeout must not.
            watchdog = threading.Timer(execution.timeout, execution.interrupt, [Interruption.TIMEOUT])
            watchdog.daemon = True
            watchdog.start()
            try:
                for stream, data in execution.output():
                    captures[stream].add(data)
                    yield pb.ExecOutput(type=_OUTPUT_TYPES[stream], data=data)
            finally:
                watchdog.cancel()
        self._checked(execution, captures)

    @contextmanager
    def _running(self) -> Iterator[Execution]:
        with self.sandbox.execution(self.begin) as execution:

            def cancel() -> None:
                # gRPC calls this at the end of every call, in the thread that serves all others.
                if execution.outcome is None:
                    threading.Thread(target=execution.interrupt, args=[Interruption.CANCELLED]).start()

            if not self.context.add_callback(cancel):
                execution.interrupt(Interruption.CANCELLED)
            yield execution

    def _checked(self, execution: Execution, captures: dict[Stream, Capture]) -> Outcome:
        outcome = execution.outcome
        assert outcome is not None
        if outcome.interruption is Interruption.SANDBOX_ENDED:
            raise self.sandbox.why_not_running()
        if outcome.interruption is Interruption.SESSION_CLOSED:
            raise SessionClosedError(
                session_id=self.session_id, details="It was closed while the command ran."
            )
        if error := error_for(
            outcome,
            self.command,
            captures[Stream.STDOUT],
            captures[Stream.STDERR],
            timeout=execution.timeout,
            limits=self.sandbox.limits,
            raise_on_denial=self.sandbox.labels.get(ON_DENIAL_LABEL, self.config.exec.on_denial) == "error",
        ):
            raise error
        return outcome
