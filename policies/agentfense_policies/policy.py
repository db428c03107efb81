"""Decides the level of a path under a list of rules."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from agentfense_policies.automaton import Automaton, State
from agentfense_policies.patterns import invalid, parse
from agentfense_policies.rules import Level, PatternType, Rule
from agentfense_proto.errors import InvalidConfigurationError

MAX_RULES = 10_000
_REMEMBERED_FOLDERS = 8192


class Decision(NamedTuple):
    level: Level
    rule: Rule | None
    ask: Level = Level.NONE
    """The level to which a grant may raise it."""

    @property
    def reason(self) -> str:
        return f"the rule {self.rule} decides" if self.rule else "no rule matches it"

    @property
    def pattern(self) -> str | None:
        return self.rule.pattern if self.rule else None


class Policy:
    """Paths are relative to the codebase's root and normalised, such as `src/a.py`.

    The state at each folder is remembered, so the cost for a file is that of its own name, however deep it
    lies and however many `**` the rules hold.
    """

    def __init__(self, rules: Sequence[Rule], ceiling: "Policy | None" = None) -> None:
        """No path gets a higher level than `ceiling` gives it."""
        if len(rules) > MAX_RULES:
            raise InvalidConfigurationError(
                f"A policy may have {MAX_RULES} rules, and this one has {len(rules)}",
                hint="Cover whole folders with one rule, such as '/src/**'.",
            )
        self.rules, self.ceiling = tuple(rules), ceiling
        self.key: tuple[tuple[Rule, ...], ...] = (self.rules, *(ceiling.key if ceiling else ()))
        self._patterns = [parse(rule) for rule in rules]
        self._start = Automaton(self._patterns).start
        self._states: dict[str, State] = {}

    def level(self, path: str) -> Level:
        winner = self.winner(path)
        level = Level.NONE if winner is None else self.rules[winner].level
        return min(level, self.ceiling.level(path)) if self.ceiling else level

    def decide(self, path: str) -> Decision:
        winner = self.winner(path)
        if winner is None:
            return Decision(Level.NONE, None)
        rule = self.rules[winner]
        own = Decision(rule.level, rule, rule.ask)
        if self.ceiling is None:
            return own
        both = (own, self.ceiling.decide(path))
        lower = min(both, key=lambda each: each.level)
        return lower._replace(ask=min(max(each.level, each.ask) for each in both))

    def may_write_beneath(self, folder: str) -> bool:
        """False only if no path beneath the folder can be writable."""
        return (self.ceiling is None or self.ceiling.may_write_beneath(folder)) and any(
            self.rules[index].level is Level.WRITE and step < len(self._patterns[index].steps)
            for index, step in self._state_at(folder).positions
        )

    def treats_alike(self, folder: str, other: str) -> bool:
        """True only if each path beneath one folder has the level of its twin beneath the other."""
        return self._state_at(folder).positions == self._state_at(other).positions and (
            self.ceiling is None or self.ceiling.treats_alike(folder, other)
        )

    @cached_property
    def write_folders(self) -> frozenset[str]:
        """The folders that exist in a sandbox because a write rule names them."""
        named = frozenset(
            pattern.folder
            for index, pattern in enumerate(self._patterns)
            if self.rules[index].level is Level.WRITE and pattern.folder and not self._is_shut_out(index)
        )
        if self.ceiling is None:
            return named
        return frozenset(
            folder
            for folder in named | self.ceiling.write_folders
            if self.may_write_beneath(folder)
            and (self.level(folder) is not Level.NONE or folder in named & self.ceiling.write_folders)
        )

    @cached_property
    def refuses_nothing(self) -> bool:
        """True only if every path can be written."""
        return (
            all(rule.level is Level.WRITE for rule in self.rules)
            and any(
                rule.pattern in ("**", "**/*", "/**") and rule.type is not PatternType.FILE
                for rule in self.rules
            )
            and (self.ceiling is None or self.ceiling.refuses_nothing)
        )

    def refuse_workspace_prefix(self) -> None:
        """For a codebase with a top-level `workspace` folder, where `/workspace/x` has two meanings."""
        for rule, pattern in zip(self.rules, self._patterns, strict=True):
            if pattern.has_workspace_prefix:
                rest = rule.pattern.removeprefix("/workspace") or "/"
                raise invalid(
                    rule,
                    "it is ambiguous, because the codebase has its own 'workspace' folder",
                    f"Write './workspace{rest}' for that folder, or '.{rest}' for the codebase's root.",
                )

    def _is_shut_out(self, index: int) -> bool:
        folder = self._patterns[index].folder
        winner = self.winner(folder)
        return (
            winner is not None
            and self.rules[winner].level is Level.NONE
            and self._rank(winner, folder) > self._rank(index, folder)
        )

    def matching(self, path: str) -> list[int]:
        """The indexes of the rules that match, in no order."""
        folder, _, name = path.rpartition("/")
        return (self._states.get(folder) or self._state_at(folder)).after(name).matched

    def winner(self, path: str) -> int | None:
        matching = self.matching(path)
        if len(matching) == 1:
            return matching[0]
        return max(matching, key=lambda index: self._rank(index, path), default=None)

    def _rank(self, index: int, path: str) -> tuple[int, ...]:
        rule, pattern = self.rules[index], self._patterns[index]
        return (
            rule.priority,
            pattern.literal == path,
            rule.level is Level.NONE and pattern.picks_by_name,
            len(pattern.fixed),
            pattern.picks_by_name,
            index,
        )

    def _state_at(self, folder: str) -> State:
        unknown = []
        state = None
        while folder and (state := self._states.get(folder)) is None:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        if state is None:
            state = self._start
        if len(self._states) > _REMEMBERED_FOLDERS:
            self._states.clear()
        for folder in reversed(unknown):
            state = self._states[folder] = state.after(folder.rpartition("/")[2])
        return state


@lru_cache(maxsize=64)
def policy_for(rules: tuple[Rule, ...], *ceilings: tuple[Rule, ...]) -> Policy:
    return Policy(rules, policy_for(*ceilings) if ceilings else None)
