"""Checks the commands, times and texts in requests, and fills in the operator's defaults."""

import signal
from collections.abc import Mapping

from google.protobuf.duration_pb2 import Duration

from agentfense_proto import sandbox_pb2
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.command import MAX_ARGUMENT_BYTES, Command
from agentfense_server.config import Config

_MAX_SHORT_TEXT = 4096
_MAX_ENV_BYTES = 1 << 20
_DEFAULT_OUTPUT_BYTES, _MAX_OUTPUT_BYTES = 32 << 20, 256 << 20


def command(request: sandbox_pb2.ExecRequest, settings: Config, *, is_named: bool = False) -> Command:
    """A named command takes signals, and has no default timeout short of the server's longest."""
    stdin = request.stdin_bytes or request.stdin.encode()
    return Command(
        text_without_nul("command", request.command),
        timeout(request.timeout, settings, settings.runtime.max_timeout if is_named else None),
        [stdin] if stdin else None,
        environment(request.env),
        text_without_nul("workdir", request.workdir),
        measure=is_named or request.HasField("exact"),
        takes_signals=is_named,
    )


def timeout(duration: Duration, settings: Config, default: float | None = None) -> float:
    longest = settings.runtime.max_timeout
    return seconds("timeout", duration, longest) or min(default or settings.runtime.default_timeout, longest)


def output_limit(exact: sandbox_pb2.ExactResult) -> int:
    if not 0 <= exact.max_output_bytes <= _MAX_OUTPUT_BYTES:
        raise InvalidConfigurationError(
            f"max_output_bytes may be at most {_MAX_OUTPUT_BYTES}", hint="Stream the command instead."
        )
    return exact.max_output_bytes or _DEFAULT_OUTPUT_BYTES


def signal_number(name: str) -> int:
    try:
        return signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
    except KeyError:
        raise InvalidConfigurationError(
            f"There is no signal {name!r}",
            hint="Use its Linux name.",
            examples=["SIGTERM", "SIGINT", "SIGKILL"],
        ) from None


def environment(env: Mapping[str, str]) -> dict[str, str]:
    total = 0
    for name, value in env.items():
        if not name or "=" in name or "\0" in name or "\0" in value:
            raise InvalidConfigurationError(
                f"The environment variable {name[:100]!r} is not valid",
                hint="A name is not empty and holds no '='. Neither a name nor a value holds a NUL.",
            )
        size = len(f"{name}={value}".encode())
        total += size + 16  # The kernel also counts a pointer and a NUL for each.
        if size > MAX_ARGUMENT_BYTES or total > _MAX_ENV_BYTES:
            raise InvalidConfigurationError(
                f"The environment is too large at {name[:100]!r}",
                hint=f"A variable may have {MAX_ARGUMENT_BYTES} bytes, and all {_MAX_ENV_BYTES}. Use stdin.",
            )
    return dict(env)


def short_text(field: str, text: str) -> str:
    if len(text) > _MAX_SHORT_TEXT:
        raise InvalidConfigurationError(f"A {field} may have {_MAX_SHORT_TEXT} characters: {text[:40]!r}...")
    return text


def text_without_nul(field: str, text: str) -> str:
    if "\0" in text:
        raise InvalidConfigurationError(f"The {field} holds a NUL", hint="Send binary data as a file.")
    return text


def seconds(field: str, duration: Duration, longest: float) -> float:
    value = duration.seconds + duration.nanos / 1e9
    if not 0 <= value <= longest:
        raise InvalidConfigurationError(
            f"The {field} of {value:g} s is out of range", hint=f"This server allows up to {longest:g} s."
        )
    return value
