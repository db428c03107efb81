"""Named lists of rules. The built-in ones come from the same files that the server reads."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import yaml

from agentfense_client.types import PatternType, Permission, PermissionRule
from agentfense_policies.rules import PRESETS_FOLDER
from agentfense_proto.errors import InvalidConfigurationError, UnknownPresetError

PRESET_AGENT_SAFE = "agent-safe"
PRESET_READ_ONLY = "read-only"
PRESET_FULL_ACCESS = "full-access"
PRESET_DEVELOPMENT = "development"
PRESET_VIEW_ONLY = "view-only"

RuleLike = PermissionRule | Mapping[str, Any]

PRESETS: dict[str, list[dict[str, str]]] = {
    path.stem: [{"priority": "0"} | rule for rule in yaml.load(path.read_bytes(), yaml.CBaseLoader)["rules"]]
    for path in PRESETS_FOLDER.glob("*.yaml")
}


def as_rule(item: RuleLike) -> PermissionRule:
    try:
        rule = item if isinstance(item, PermissionRule) else PermissionRule(**item)
        if not isinstance(rule.pattern, str) or not -(2**31) <= int(rule.priority) < 2**31:
            raise ValueError("its pattern is no string, or its priority is out of range")
        permission, kind = Permission(rule.permission.lower()), PatternType(rule.type.lower())
        ask = Permission(rule.ask.lower()) if rule.ask else None
    except (TypeError, ValueError, AttributeError) as error:
        raise InvalidConfigurationError(
            f"The rule {item!r} is not valid: {error}",
            hint=f"Its permission is one of {', '.join(Permission)}, and its type one of {', '.join(PatternType)}.",
            examples=['{"pattern": "/output/**", "permission": "write", "priority": 10}'],
        ) from None
    return PermissionRule(rule.pattern, permission, kind, int(rule.priority), ask)


def list_presets() -> list[str]:
    return sorted(PRESETS)


def get_preset_dicts(name: str) -> list[dict[str, str]]:
    if name not in PRESETS:
        raise UnknownPresetError(preset=name, examples=list_presets())
    return [dict(rule) for rule in PRESETS[name]]


def get_preset(name: str) -> list[PermissionRule]:
    return [as_rule(rule) for rule in get_preset_dicts(name)]


def extend_preset(
    base: str, additions: Iterable[RuleLike] | None = None, overrides: Iterable[RuleLike] | None = None
) -> list[PermissionRule]:
    """`additions` keep their priorities, so they lose to the preset's secrets. `overrides` win over all."""
    rules = get_preset(base) + [as_rule(rule) for rule in additions or ()]
    highest = max((rule.priority for rule in rules), default=0)
    return rules + [
        rule if rule.priority > highest else replace(rule, priority=highest + 100)
        for rule in map(as_rule, overrides or ())
    ]


def register_preset(name: str, rules: list[dict[str, str]]) -> None:
    if name in PRESETS:
        raise ValueError(f"There is already a preset named {name!r}")
    PRESETS[name] = rules
