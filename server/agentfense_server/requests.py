"""Checks what callers ask for, and fills in the operator's defaults."""

import signal
import time
from collections.abc import Mapping, Sequence
from typing import get_args

from google.protobuf.duration_pb2 import Duration

from agentfense_policies.narrowing import narrowed
from agentfense_policies.policy import MAX_RULES, Policy, policy_for
from agentfense_policies.policy_files import Presets
from agentfense_policies.rules import Level, PatternType, Rule
from agentfense_proto import common_pb2, sandbox_pb2
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.command import MAX_ARGUMENT_BYTES, Command
from agentfense_runtimes.docker_engine import full_name
from agentfense_server import config
from agentfense_server.config import Config
from agentfense_server.identifiers import identifier

PRESET_LABEL = "agentfense.preset"
ON_DENIAL_LABEL = "agentfense.on-denial"
NETWORK_LABEL = "agentfense.network"
ISOLATED_LABEL = "agentfense.isolated"
_LABELS = (PRESET_LABEL, ON_DENIAL_LABEL, NETWORK_LABEL, ISOLATED_LABEL)
_MAX_CEILINGS = 16
_DOCKER = "RUNTIME_TYPE_DOCKER"
_MAX_LABELS, _MAX_SHORT_TEXT, _MAX_RULES_BYTES = 256, 4096, 1 << 20
_MAX_ENV_BYTES = 1 << 20
_DEFAULT_OUTPUT_BYTES, _MAX_OUTPUT_BYTES = 32 << 20, 256 << 20
_MAX_EXPIRY_SECONDS = 100 * 365 * 86_400


def new_sandbox(
    request: sandbox_pb2.CreateSandboxRequest, settings: Config, presets: Presets
) -> sandbox_pb2.Sandbox:
    runtime, image = _runtime_and_image(request, settings.runtime)
    _check_labels(request.labels)
    _check_rule_count(request.permissions)
    record = sandbox_pb2.Sandbox(
        id=identifier("sb", request.idempotency_key),
        codebase_id=request.codebase_id,
        permissions=request.permissions,
        status=common_pb2.SANDBOX_STATUS_PENDING,
        labels=request.labels,
        runtime=runtime,
        image=image,
        resources=_limits(
            request.resources,
            settings.limits,
            settings.runtime.docker if runtime == _DOCKER else config.Docker(),
        ),
    )
    if PRESET_LABEL in request.labels:
        preset = presets.rules(request.labels[PRESET_LABEL])
        if not request.permissions:
            record.permissions.extend(map(rule_message, preset))
    now = time.time_ns()
    record.created_at.FromNanoseconds(now)
    longest, usual = settings.sandbox.max_expiration, settings.sandbox.default_expiration
    lifetime = seconds("expires_in", request.expires_in, longest or _MAX_EXPIRY_SECONDS)
    if lifetime := lifetime or min(usual or longest, longest or usual):
        record.expires_at.FromNanoseconds(now + int(lifetime * 1e9))
    return record


def forked_sandbox(
    request: sandbox_pb2.ForkSandboxRequest, parent: sandbox_pb2.Sandbox, policy: Policy
) -> sandbox_pb2.Sandbox:
    record = sandbox_pb2.Sandbox()
    record.CopyFrom(parent)
    for field in ("started_at", "stopped_at", "guarantees", "quarantined"):
        record.ClearField(field)
    record.id = identifier("sb", request.idempotency_key and parent.id + request.idempotency_key)
    record.status, record.forked_from = common_pb2.SANDBOX_STATUS_PENDING, parent.id
    record.labels[ISOLATED_LABEL] = "true"
    record.created_at.FromNanoseconds(time.time_ns())
    if request.permissions or request.is_whole_policy:
        _check_rule_count(request.permissions)
        if len(record.ceilings) == _MAX_CEILINGS:
            raise InvalidConfigurationError(f"A line of forks may narrow its rules {_MAX_CEILINGS} times")
        rules = narrowed(
            policy, list(map(_rule, request.permissions)), is_whole_policy=request.is_whole_policy
        )
        record.ceilings.insert(0, sandbox_pb2.Rules(permissions=parent.permissions))
        record.ClearField("permissions")
        record.permissions.extend(map(rule_message, rules))
    return record


def policy_of(record: sandbox_pb2.Sandbox) -> Policy:
    lists = (record.permissions, *(each.permissions for each in record.ceilings))
    return policy_for(*(tuple(map(_rule, rules)) for rules in lists))


def is_isolated(labels: Mapping[str, str]) -> bool:
    if (value := labels.get(ISOLATED_LABEL, "false").lower()) not in ("true", "false"):
        raise InvalidConfigurationError(
            f"The label {ISOLATED_LABEL} cannot be {value!r}", hint="Use 'true' or 'false'."
        )
    return value == "true"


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


def _check_rule_count(rules: Sequence[common_pb2.PermissionRule]) -> None:
    if len(rules) > MAX_RULES or sum(len(rule.pattern) for rule in rules) > _MAX_RULES_BYTES:
        raise InvalidConfigurationError(
            f"A policy may have {MAX_RULES} rules, with {_MAX_RULES_BYTES} characters of patterns",
            hint="Cover whole folders with one rule, such as '/src/**'.",
        )


def _rule(message: common_pb2.PermissionRule) -> Rule:
    try:
        return Rule(
            message.pattern,
            Level(message.permission),
            message.priority,
            PatternType(message.type or 1),
            Level(message.ask or 1),
        )
    except ValueError:
        raise InvalidConfigurationError(
            f"The rule {message.pattern!r} has no permission, or an unknown permission or type",
            hint="Its permission is none, view, read or write, and its type is glob, directory or file.",
        ) from None


def rule_message(rule: Rule) -> common_pb2.PermissionRule:
    return common_pb2.PermissionRule(
        pattern=rule.pattern,
        permission=f"PERMISSION_{rule.level.name}",
        priority=rule.priority,
        type=f"PATTERN_TYPE_{rule.type.name}",
        ask=None if rule.ask is Level.NONE else f"PERMISSION_{rule.ask.name}",
    )


def _runtime_and_image(
    request: sandbox_pb2.CreateSandboxRequest, settings: config.Runtime
) -> tuple[str, str]:
    if request.runtime not in sandbox_pb2.RuntimeType.values():
        raise InvalidConfigurationError(
            f"There is no runtime {request.runtime}", examples=["bwrap", "docker"]
        )
    runtime = (
        sandbox_pb2.RuntimeType.Name(request.runtime)
        if request.runtime
        else f"RUNTIME_TYPE_{settings.type.upper()}"
    )
    if runtime == _DOCKER:
        if not (image := request.image or settings.docker.default_image):
            raise InvalidConfigurationError(
                "The Docker runtime needs an image",
                hint="Pass image=..., or ask the operator to set runtime.docker.default_image.",
            )
        full_name(image, settings.docker.allowed_images)
        return runtime, image
    if request.image:
        raise InvalidConfigurationError(
            f"The image {request.image!r} cannot be used: bubblewrap runs the host's own programs",
            hint="Pass runtime=RuntimeType.DOCKER too, or leave image out.",
        )
    return runtime, ""


def _check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > _MAX_LABELS:
        raise InvalidConfigurationError(f"A sandbox may have {_MAX_LABELS} labels")
    for text in (*labels, *labels.values()):
        short_text("label", text)
    is_isolated(labels)
    # A misspelt label would otherwise leave the caller without a protection that it asked for.
    for name in labels:
        if name.lower().startswith("agentfense.") and name not in _LABELS:
            raise InvalidConfigurationError(
                f"The label {name!r} is unknown", hint=f"Use {' or '.join(_LABELS)}."
            )
    if (value := labels.get(ON_DENIAL_LABEL, "error")) not in get_args(config.OnDenial):
        raise InvalidConfigurationError(
            f"The label {ON_DENIAL_LABEL} cannot be {value!r}", hint="Use 'error' or 'result'."
        )


def _limits(
    asked: sandbox_pb2.ResourceLimits, defaults: config.DefaultLimits, own: config.Docker
) -> sandbox_pb2.ResourceLimits:
    bounds = {
        "memory_bytes": (
            own.default_memory or defaults.memory,
            config.MIN_MEMORY_BYTES,
            defaults.max_memory or 2**62,
        ),
        "cpu_quota": (
            own.default_cpu_quota or defaults.cpu_quota or defaults.max_cpu_quota,
            config.MIN_CPU_QUOTA,
            defaults.max_cpu_quota or 2**40,
        ),
        "cpu_shares": (
            defaults.cpu_shares,
            config.CPU_SHARES_RANGE[0],
            defaults.max_cpu_shares or config.CPU_SHARES_RANGE[1],
        ),
        "pids_limit": (own.default_pids_limit or defaults.pids, 1, defaults.max_pids or config.MAX_PIDS),
        "disk_bytes": (defaults.disk, config.MIN_DISK_BYTES, defaults.max_disk or 2**60),
        "disk_files": (defaults.disk_files, config.MIN_DISK_FILES, defaults.max_disk_files or 2**40),
    }
    limits = sandbox_pb2.ResourceLimits()
    for name, (default, least, most) in bounds.items():
        value = getattr(asked, name)
        if value and not least <= value <= most:
            raise InvalidConfigurationError(
                f"The limit {name}={value} is out of this server's range",
                hint=f"Use a value from {least} to {most}.",
            )
        setattr(limits, name, value or min(default, most))
    return limits
