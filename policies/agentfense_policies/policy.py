"""Decides the level of a path under a list of rules."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from agentfense_policies.patterns import invalid, parse
from agentfense_policies.rules import Level, Rule
from agentfense_proto.errors import InvalidConfigurationError

MAX_RULES = 10_000
_REMEMBERED_FOLDERS = 8192

# How far the rules have got along a path: pairs of a rule's index and that of its next step.
_Progress = frozenset[tuple[int, int]]


class Decision(NamedTuple):
    level: Level
    rule: Rule | None

    @property
    def reason(self) -> str:
        return f"the rule {self.rule} decides" if self.rule else "no rule matches it"


class Policy:
    """Paths are relative to the codebase's root and normalised, such as `src/a.py`.

    A path is matched one name at a time, and the progress at each folder is remembered. The cost for a
    file is then that of its own name, however deep it lies and however many `**` the rules hold.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        if len(rules) > MAX_RULES:
            raise InvalidConfigurationError(
                f"A policy may have {MAX_RULES} rules, and this one has {len(rules)}",
                hint="Cover whole folders with one rule, such as '/src/**'.",
            )
        self.rules = tuple(rules)
        self._patterns = [parse(rule) for rule in rules]
        self._start = self._skipping_any_depth((index, 0) for index in range(len(rules)))
        self._progress_at: dict[str, _Progress] = {}

    def level(self, path: str) -> Level:
        return self.decide(path).level

    def decide(self, path: str) -> Decision:
        winner = self._winner(path)
        if winner is None:
            return Decision(Level.NONE, None)
        return Decision(self.rules[winner].level, self.rules[winner])

    def may_write_beneath(self, folder: str) -> bool:
        """False only if no path beneath the folder can be writable."""
        return any(
            self.rules[index].level is Level.WRITE and step < len(self._patterns[index].steps)
            for index, step in self._progress(folder)
        )

    def treats_alike(self, folder: str, other: str) -> bool:
        """True only if each path beneath one folder has the level of its twin beneath the other."""
        return self._progress(folder) == self._progress(other)

    @cached_property
    def write_folders(self) -> frozenset[str]:
        """The folders that exist in a sandbox because a write rule names them."""
        return frozenset(
            pattern.folder
            for index, pattern in enumerate(self._patterns)
            if self.rules[index].level is Level.WRITE and pattern.folder and not self._is_shut_out(index)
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
        winner = self._winner(folder)
        return (
            winner is not None
            and self.rules[winner].level is Level.NONE
            and self._rank(winner, folder) > self._rank(index, folder)
        )

    def _winner(self, path: str) -> int | None:
        folder, _, name = path.rpartition("/")
        patterns = self._patterns
        matching = [
            index
            for index, step in self._advance(self._progress(folder), name)
            if step == len(patterns[index].steps)
        ]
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

    def _progress(self, folder: str) -> _Progress:
        unknown = []
        progress = None
        while folder and (progress := self._progress_at.get(folder)) is None:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        if progress is None:
            progress = self._start
        if len(self._progress_at) > _REMEMBERED_FOLDERS:
            self._progress_at.clear()
        for folder in reversed(unknown):
            progress = self._progress_at[folder] = self._advance(progress, folder.rpartition("/")[2])
        return progress

    def _advance(self, progress: _Progress, name: str) -> _Progress:
        reached = []
        for index, step in progress:
            steps = self._patterns[index].steps
            if step < len(steps):
                test = steps[step]
                if test is None:
                    reached.append((index, step))
                elif test(name):
                    reached.append((index, step + 1))
        return self._skipping_any_depth(reached)

    def _skipping_any_depth(self, reached: Iterable[tuple[int, int]]) -> _Progress:
        """`**` may also stand for no name at all."""
        progress = []
        for index, step in reached:
            steps = self._patterns[index].steps
            progress.append((index, step))
            while step < len(steps) and steps[step] is None:
                step += 1
                progress.append((index, step))
        return frozenset(progress)


@lru_cache(maxsize=64)
def policy_for(rules: tuple[Rule, ...]) -> Policy:
    return Policy(rules)
