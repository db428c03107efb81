"""Turns a request for a new sandbox or a fork into its record, with the operator's defaults."""

import time
from collections.abc import Mapping, Sequence
from typing import get_args

from agentfense_policies.narrowing import narrowed
from agentfense_policies.policy import MAX_RULES, Policy, policy_for
from agentfense_policies.policy_files import Presets
from agentfense_policies.rules import Level, PatternType, Rule
from agentfense_proto import common_pb2, sandbox_pb2
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.docker_engine import full_name
from agentfense_server import config
from agentfense_server.config import Config
from agentfense_server.identifiers import identifier
from agentfense_server.services.requests import seconds, short_text

PRESET_LABEL = "agentfense.preset"
ON_DENIAL_LABEL = "agentfense.on-denial"
NETWORK_LABEL = "agentfense.network"
ISOLATED_LABEL = "agentfense.isolated"
_LABELS = (PRESET_LABEL, ON_DENIAL_LABEL, NETWORK_LABEL, ISOLATED_LABEL)
_MAX_CEILINGS = 16
_DOCKER = "RUNTIME_TYPE_DOCKER"
_MAX_EXPIRY_SECONDS = 100 * 365 * 86_400
_MAX_LABELS, _MAX_RULES_BYTES = 256, 1 << 20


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
