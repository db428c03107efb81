"""Converts between the client's values and wire messages."""

import math
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, TypeVar

from agentfense_client import types
from agentfense_client.presets import RuleLike, as_rule
from agentfense_proto import codebase_pb2, common_pb2, sandbox_pb2
from agentfense_proto.error_wire import from_serialized_status
from agentfense_proto.errors import InvalidConfigurationError, SandboxError

E = TypeVar("E", bound=StrEnum)
Seconds = timedelta | float


def duration(value: Seconds | None) -> dict[str, int] | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise InvalidConfigurationError(f"{value!r} is not a time", hint="Pass seconds, a timedelta or None.")
    return dict(zip(("seconds", "nanos"), divmod(round(seconds * 1e9), 10**9), strict=True))


def rule_messages(rules: Iterable[RuleLike]) -> list[common_pb2.PermissionRule]:
    return [
        common_pb2.PermissionRule(
            pattern=rule.pattern,
            permission=f"PERMISSION_{rule.permission.name}",
            type=f"PATTERN_TYPE_{rule.type.name}",
            priority=rule.priority,
            ask=rule.ask and f"PERMISSION_{rule.ask.name}",
        )
        for rule in map(as_rule, rules)
    ]


def runtime_name(runtime: str) -> str:
    if str(runtime).lower() not in list(types.RuntimeType):
        raise InvalidConfigurationError(f"There is no runtime {runtime!r}", examples=list(types.RuntimeType))
    return f"RUNTIME_TYPE_{runtime.upper()}"


def exec_fields(
    sandbox_id: str,
    command: str,
    env: Mapping[str, str] | None,
    workdir: str | None,
    timeout: Seconds | None,
    grant: str | None,
) -> dict[str, Any]:
    return {
        "sandbox_id": sandbox_id,
        "command": command,
        "env": env,
        "workdir": workdir,
        "timeout": duration(timeout),
        "grant": grant,
    }


def as_list(items: Iterable[str]) -> list[str]:
    """Taken apart, one path would name each of its letters."""
    return [os.fspath(each) for each in ([items] if isinstance(items, str | os.PathLike) else items)]


def as_bytes(data: str | bytes) -> bytes:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise InvalidConfigurationError(f"Content must be text or bytes, not {type(data).__name__}")
    return data.encode() if isinstance(data, str) else bytes(data)


def rules(messages: Iterable[common_pb2.PermissionRule]) -> list[types.PermissionRule]:
    return [
        types.PermissionRule(
            message.pattern,
            _member(types.Permission, message.permission),
            _member(types.PatternType, message.type),
            message.priority,
            _member(types.Permission, message.ask) if message.ask else None,
        )
        for message in messages
    ]


def sandbox(message: sandbox_pb2.Sandbox) -> types.Sandbox:
    limits = {field.name: value for field, value in message.resources.ListFields()}
    info = types.Sandbox(
        message.id,
        message.codebase_id,
        _member(types.SandboxStatus, message.status),
        rules(message.permissions),
        dict(message.labels),
        _member(types.RuntimeType, message.runtime),
        message.image or None,
        types.ResourceLimits.from_dict(limits) if limits else None,
        guarantees=dict(message.guarantees),
        quarantined=message.quarantined,
        network=message.network,
        forked_from=message.forked_from or None,
    )
    times = _times(message, "created_at", "started_at", "stopped_at", "expires_at")
    info.created_at, info.started_at, info.stopped_at, info.expires_at = times
    return info


def audit_event(message: sandbox_pb2.AuditEvent) -> types.AuditEvent:
    (time,) = _times(message, "time")
    who = (message.tenant, message.caller, message.request_id, message.sandbox_id)
    return types.AuditEvent(message.id, time, message.kind, *who, dict(sorted(message.details.items())))


def usage(message: sandbox_pb2.SandboxUsage) -> types.Usage:
    counts = (message.memory_bytes, message.memory_limit_bytes, message.pids, message.denials)
    return types.Usage(message.sandbox_id, message.tenant, message.cpu_time.ToTimedelta(), *counts)


def codebase(message: codebase_pb2.Codebase) -> types.Codebase:
    times = _times(message, "created_at", "updated_at")
    return types.Codebase(
        message.id, message.name, message.owner_id, message.size, message.file_count, *times
    )


def session(message: sandbox_pb2.Session) -> types.Session:
    status = _member(types.SessionStatus, message.status + 1)
    times = _times(message, "created_at", "closed_at")
    return types.Session(message.id, message.sandbox_id, status, message.shell, *times)


def file_info(message: codebase_pb2.FileInfo) -> types.FileInfo:
    modified_at, target = _time(message, "modified_at"), message.symlink_target or None
    return types.FileInfo(
        message.path, message.name, message.is_dir, message.size, modified_at, message.mode, target
    )


def changes(message: sandbox_pb2.Changes) -> list[types.Change]:
    kinds: Any = (None, "added", "changed", "removed", "renamed")
    return [types.Change(kinds[each.kind], each.path, each.old_path or None) for each in message.changes]


def snapshot(message: sandbox_pb2.Snapshot) -> types.Snapshot:
    return types.Snapshot(message.id, *_times(message, "created_at"))


def kept_version(message: codebase_pb2.KeptVersion) -> types.KeptVersion:
    times = _times(message, "kept_at")
    return types.KeptVersion(
        message.id, message.path, message.reason, message.sandbox_id, message.has_content, *times
    )


def output(message: sandbox_pb2.ExecOutput) -> types.Output:
    is_stderr = message.type == sandbox_pb2.ExecOutput.OUTPUT_TYPE_STDERR
    return types.Output("stderr" if is_stderr else "stdout", message.data)


def result(
    message: sandbox_pb2.ExecResult, command: str, streams: tuple[bytes, bytes] | None = None
) -> types.ExecResult:
    """Raises the error that followed the command, if one did."""
    finished = types.ExecResult(
        "",
        "",
        message.exit_code,
        message.duration.ToTimedelta(),
        command,
        denials=[
            types.Denial(each.operation, each.path, each.reason, each.rule or None, each.needs or None)
            for each in message.denials
        ],
        peak_memory_bytes=message.peak_memory_bytes,
        cpu_time=message.cpu_time.ToTimedelta(),
    )
    with_output(finished, *(streams or (message.stdout_bytes, message.stderr_bytes)))
    if message.error:
        raise following(from_serialized_status(message.error), finished)
    return finished


def with_output(finished: types.ExecResult, stdout: bytes, stderr: bytes) -> types.ExecResult:
    finished.stdout_bytes, finished.stdout = stdout, stdout.decode(errors="replace")
    finished.stderr_bytes, finished.stderr = stderr, stderr.decode(errors="replace")
    return finished


def following(error: SandboxError, finished: types.ExecResult) -> SandboxError:
    """Gives an error the whole result. That of a stream has no output, so the error keeps the end it came with."""
    for name in ("command", "exit_code", "stdout", "stderr"):
        if (value := getattr(finished, name)) != "":
            setattr(error, name, value)
    error.result = finished
    return error


def _member(kind: type[E], number: int) -> E:
    """The wire numbers an enum's members from 1, in their order here."""
    members = list(kind)
    return members[number - 1] if 0 < number <= len(members) else members[0]


def _times(message: Any, *names: str) -> list[datetime | None]:
    return [_time(message, name) for name in names]


def _time(message: Any, name: str) -> datetime | None:
    """A naive local time, as in the published SDK."""
    if not message.HasField(name):
        return None
    time = getattr(message, name)
    return datetime.fromtimestamp(time.seconds + time.nanos // 1000 / 1e6)
