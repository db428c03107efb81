"""Commands on policies. They need no server."""

from dataclasses import dataclass
from pathlib import Path

import click

from agentfense_client.cli.base import Group, Invocation
from agentfense_client.cli.new_sandbox import FOLDER, chosen_preset, policy_options, rules_in
from agentfense_client.ignore_rules import IgnoreRules
from agentfense_client.local_tree import walk
from agentfense_client.presets import get_preset
from agentfense_client.types import Permission, PermissionRule
from agentfense_policies.rules import Level, PatternType, Rule
from agentfense_proto.error_text import printable

_COLOURS = {"none": "red", "view": "yellow", "read": "cyan", "write": "green"}


@dataclass
class ExplainedPath:
    path: str
    is_dir: bool
    level: str
    rule: str | None
    is_ignored: bool
    """It is not uploaded, so its level matters only if a command creates it."""


@dataclass
class Explanation:
    paths: list[ExplainedPath]
    rules_that_match_nothing: list[str]
    rules_that_never_win: list[str]


def as_policy_rule(rule: PermissionRule) -> Rule:
    level, ask = (Level[each.name] for each in (rule.permission, rule.ask or Permission.NONE))
    return Rule(rule.pattern, level, rule.priority, PatternType[rule.type.name], ask)


def explanation(folder: Path, rules: list[Rule]) -> Explanation:
    from agentfense_policies.policy import Policy

    decided = Policy(rules)
    if (folder / "workspace").is_dir():
        decided.refuse_workspace_prefix()
    paths, matched, winners = [], set[int](), set[int | None]()
    for entry in sorted(walk(folder, IgnoreRules.starting_with(None)), key=lambda each: each.path.split("/")):
        matched.update(decided.matching(entry.path))
        winners.add(decided.winner(entry.path))
        level, rule, _ = decided.decide(entry.path)
        is_dir = entry.found.is_dir(follow_symlinks=False)
        paths.append(
            ExplainedPath(entry.path, is_dir, level.name.lower(), rule and str(rule), entry.is_ignored)
        )
    return Explanation(
        paths,
        [str(rule) for index, rule in enumerate(rules) if index not in matched],
        [str(rule) for index, rule in enumerate(rules) if index in matched and index not in winners],
    )


def _drawn(explained: Explanation, root: str) -> str:
    last_in = {each.path.rpartition("/")[0]: each.path for each in explained.paths}
    indents, branches = {"": ""}, []
    for each in explained.paths:
        parent, _, name = each.path.rpartition("/")
        is_last = last_in[parent] == each.path
        indents[each.path] = indents[parent] + ("    " if is_last else "│   ")
        branches.append(
            f"{indents[parent]}{'└──' if is_last else '├──'} {printable(name)}{'/' * each.is_dir}"
        )
    width = min(max(map(len, branches), default=0), 60)
    lines = [printable(root)]
    for branch, each in zip(branches, explained.paths, strict=True):
        reason = printable(each.rule or "no rule matches") + ", not uploaded" * each.is_ignored
        level = click.style(each.level.ljust(5), _COLOURS[each.level])
        lines.append(f"{branch.ljust(width)}  {level}  {click.style(reason, dim=True)}")
    for title, rules in (
        ("Rules that match nothing here", explained.rules_that_match_nothing),
        ("Rules that match but never win", explained.rules_that_never_win),
    ):
        if rules:
            lines += ["", f"{title}:", *(f"  {printable(rule)}" for rule in rules)]
    return "\n".join(lines)


@click.group(cls=Group)
def policy() -> None:
    """Understand path rules. No server is needed."""


@policy.command()
@policy_options
@click.argument("folder", type=FOLDER)
@click.pass_obj
def explain(invocation: Invocation, folder: Path, preset: str | None, policy: Path | None) -> None:
    """Draw FOLDER with each path's level and the rule that decided it.

    It asks no server, so pass an operator's preset as its file, with --policy.
    """
    name = chosen_preset(preset, policy)
    rules = [as_policy_rule(rule) for rule in (get_preset(name) if name else []) + rules_in(policy)]
    explained = explanation(folder, rules)
    invocation.show(explained, "" if invocation.as_json else _drawn(explained, str(folder)))
