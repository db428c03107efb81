"""The rules of a fork. Its parent's policy is their ceiling, so they can open nothing more."""

import re
from collections.abc import Sequence

from agentfense_policies.patterns import invalid, parse
from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level, PatternType, Rule

_AS_IN_THE_PARENT = Rule("**/*", Level.WRITE, -(2**31))


def narrowed(parent: Policy, rules: Sequence[Rule], *, is_whole_policy: bool) -> tuple[Rule, ...]:
    """A rule that is plainly wider is refused, since its author would otherwise count on it."""
    own = Policy(rules if is_whole_policy else [_AS_IN_THE_PARENT, *rules])
    for index, rule in enumerate(own.rules):
        path = _example_of(rule)
        if rule is not _AS_IN_THE_PARENT and own.winner(path) == index and rule.level > parent.level(path):
            cause = f"it is wider than the parent's rules, where for {path!r} {parent.decide(path).reason}"
            raise invalid(rule, cause, "A fork can only narrow them. Commit, and make a new sandbox.")
    return own.rules


def _example_of(rule: Rule) -> str:
    pattern = parse(rule)
    if rule.type is PatternType.FILE:
        return pattern.literal or ""
    if pattern.literal and not rule.pattern.endswith(("/", "**")):
        return pattern.literal
    names = [name for name in rule.pattern.split("/") if name not in ("", ".", "**")][
        pattern.has_workspace_prefix :
    ]
    return re.sub(r"[*?]", "x", "/".join(names + ["x"] * (pattern.literal is not None))) or "x"
