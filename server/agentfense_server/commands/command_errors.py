"""Decides which failed commands are errors. Every other exit code is a result."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

from agentfense_policies.hosts import Target
from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level
from agentfense_proto.errors import (
    CommandTimeoutError,
    GrantRequiredError,
    NetworkTargetDeniedError,
    OutOfMemoryError,
    PermissionDeniedError,
    ResourceLimitExceededError,
    SandboxError,
)
from agentfense_runtimes import layout
from agentfense_runtimes.cgroups import Limits
from agentfense_runtimes.denial import CONNECT, Denial
from agentfense_runtimes.execution import Interruption, Outcome
from agentfense_runtimes.gate.judge import OUTSIDE_REASON, is_outside
from agentfense_server.commands.output_capture import Capture

OUTPUT_SEARCHED_BYTES = 64 * 1024

_NO_SPACE = re.compile("quota exceeded|no space left|EDQUOT|ENOSPC", re.IGNORECASE)
_LINES_SEARCHED = 200
_REFUSAL = re.compile("(?P<is_write>read-only file system)|permission denied", re.IGNORECASE)
# A tool's own name comes first on its line, and is no path that it was refused.
_ABSOLUTE_PATH = re.compile(r"(?<=[ '\"`\u2018])/[^\s\0'\"`\u2019:]+")
_END_OF_PATH = r"/?(?![\w/+@~-]|\.\w)"
_END_OF_WORD = "/?(?:['\"`\u2019\u201d:]|$)"


def error_for(
    outcome: Outcome,
    command: str,
    stdout: Capture,
    stderr: Capture,
    *,
    timeout: float,
    limits: Limits,
    disk_limit: Callable[[], tuple[str, str] | None],
    raise_on_denial: bool,
    granted_over: Policy | None,
) -> SandboxError | None:
    if outcome.exit_code == 0:
        return None
    stderr_end = stderr.end(OUTPUT_SEARCHED_BYTES)
    after: dict[str, Any] = {
        "command": command,
        "exit_code": outcome.exit_code,
        "stdout": stdout.end(OUTPUT_SEARCHED_BYTES),
        "stderr": stderr_end,
    }
    if outcome.interruption is Interruption.TIMEOUT:
        return CommandTimeoutError(timeout_seconds=timeout, **after)
    if outcome.ran_out_of_memory:
        return OutOfMemoryError(resource_type="memory", limit=str(limits.memory_bytes), **after)
    if outcome.ran_out_of_pids:
        hint = "Start fewer processes and threads, or raise ResourceLimits(pids_limit=...)."
        return ResourceLimitExceededError(
            resource_type="pids", limit=str(limits.pids_limit), hint=hint, **after
        )
    was_refused_space = outcome.interruption is Interruption.DISK_LIMIT or _NO_SPACE.search(stderr_end)
    if was_refused_space and (passed := disk_limit()):
        hint = (
            "Remove files, which is still allowed, or raise ResourceLimits(disk_bytes=..., disk_files=...)."
        )
        return ResourceLimitExceededError(*passed, hint=hint, **after)
    return _denial_error(outcome.denials, after, granted_over) if raise_on_denial else None


def _denial_error(
    denials: list[Denial], after: dict[str, Any], granted_over: Policy | None
) -> PermissionDeniedError | None:
    """Tools do not reliably name a host that they could not reach, so any refused connection counts."""
    causes = [each for each in denials if each.operation == CONNECT or is_named(each, after["stderr"])]
    if not causes:
        return None
    # A grant would not help a command that has also failed on a path that is plainly denied.
    denial = max(reversed(causes), key=lambda each: 1 if each.needs else 2 * (each.operation != CONNECT))
    verb = "connect to" if denial.operation == CONNECT else denial.operation
    after |= {
        "message": f"Permission denied: cannot {verb} {denial.path}: {denial.reason}",
        "operation": denial.operation,
        "path": denial.path,
        "rule": denial.rule,
    }
    if denial.needs:
        needed = _needed(causes, granted_over)
        arguments = ", ".join(f"{name}={list(items)}" for name, items in needed.items() if items)
        hint = (
            f"Have an approver call sandbox.grant(command, {arguments}), and run it again with grant=token."
        )
        return GrantRequiredError(**needed, **after, hint=hint)
    if denial.operation != CONNECT:
        return PermissionDeniedError(hint=_hint(denial), **after)
    entries = dict.fromkeys(each.as_written for each in causes if each.as_written)
    hint = (
        f"Ask the operator to add {', '.join(list(entries)[:10])} to allow in the sandbox's network profile."
    )
    return NetworkTargetDeniedError(
        **Target.parse(denial.path)._asdict(), **after, hint=hint if entries else ""
    )


def _needed(denials: list[Denial], granted_over: Policy | None) -> dict[str, tuple[str, ...]]:
    needed: dict[str, dict[str, None]] = {"hosts": {}, "write": {}, "read": {}}
    for denial in denials:
        if denial.needs == CONNECT:
            needed["hosts"][denial.as_written] = None
        elif denial.needs:
            path = denial.path.removeprefix(f"{layout.WORKSPACE}/")
            # A second try that fails on yet another new name is likely making temporary files.
            if granted_over and denial.operation == "create":
                folder = granted_over.decide(parent := posixpath.dirname(path))
                path = (parent or ".") if not parent or Level.WRITE in (folder.level, folder.ask) else path
            needed[denial.needs][path] = None
    return {name: tuple(items) for name, items in needed.items()}


def denials_told_of(stderr: str, is_public_file: Callable[[str], bool]) -> list[Denial]:
    """For a command that had no gate: the writes outside the writable folders that the kernel refused it."""
    denials = {}
    for line in stderr.splitlines()[-_LINES_SEARCHED:]:
        refusal, paths = _REFUSAL.search(line), _ABSOLUTE_PATH.findall(line[-4096:])
        if not (refusal and paths and is_outside(path := posixpath.normpath(paths[-1]))):
            continue
        if refusal["is_write"] or is_public_file(path):  # No read of that can have been refused.
            denials[path] = Denial("write", path, OUTSIDE_REASON, paths[-1])
    return list(denials.values())


def is_named(denial: Denial, stderr: str) -> bool:
    """Tools print a path as they were given it, which may be longer than what they passed to the kernel."""
    spellings = {
        denial.path,
        denial.path.removeprefix(f"{layout.WORKSPACE}/"),
        denial.as_written,
        denial.other_side or denial.path,
        posixpath.normpath(denial.as_written),
    }
    for spelling in spellings:
        if spelling not in stderr:
            continue
        # A bare word such as "build" may be plain English, unless it is set off as tools set off names.
        after = _END_OF_PATH if "/" in spelling or "." in spelling else _END_OF_WORD
        if re.search(rf"(?<![\w.+@~-]){re.escape(spelling)}{after}", stderr, re.MULTILINE):
            return True
    return False


def _hint(denial: Denial) -> str:
    rule = {"pattern": denial.path.removeprefix(layout.WORKSPACE), "permission": "write", "type": "file"}
    advice = "Use another path"
    if denial.operation == "read":
        rule["permission"] = "read"
    elif denial.reason == OUTSIDE_REASON:
        advice = f"Write to {layout.TMP}, to $HOME, or to a path in {layout.WORKSPACE} that the rules allow"
        folder, beneath, _ = denial.path[1:].partition("/")
        if not beneath or folder in layout.SYSTEM_FOLDERS:
            return f"{advice}."
        rule = {
            "pattern": f"/{folder}/**",
            "permission": "write",
        }  # That links the folder into the workspace.
    return (
        f"{advice}, or create the sandbox with extend_preset(preset, overrides=[{rule}]). "
        "A rule in additions= loses to the preset's priorities."
    )
