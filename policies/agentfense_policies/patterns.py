"""Turns a rule's pattern into one test for each name of a path."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from wcmatch import fnmatch
from wcmatch._wcparse import PatternLimitException

from agentfense_policies.rules import Level, PatternType, Rule
from agentfense_proto.errors import InvalidConfigurationError

MAX_PATTERN_LENGTH = 4096
_MAX_ALTERNATIVES = 256
_GLOB_FLAGS = fnmatch.DOTMATCH | fnmatch.BRACE | fnmatch.CASE | fnmatch.FORCEUNIX
_WILDCARD = re.compile(r"[*?\[{\\]")
_SLASH_IN_BRACES = re.compile(r"(?<!\\)\{[^}]*/[^}]*\}")

NameTest = Callable[[str], object]


@dataclass(frozen=True)
class Pattern:
    steps: tuple[str | NameTest | None, ...]
    """A string is that very name, and None stands for `**`: any number of names."""
    fixed: tuple[str, ...]
    """The leading names that hold no wildcard."""
    literal: str | None
    """The path that the pattern names, if it has no wildcards."""
    picks_by_name: bool
    folder: str
    """The deepest folder that the pattern surely names. `/a/b` may be a file, so it gives `a`."""
    has_workspace_prefix: bool


def parse(rule: Rule) -> Pattern:
    names, has_workspace_prefix = _names(rule)
    if rule.ask is not Level.NONE and rule.ask <= max(rule.level, Level.VIEW):
        raise invalid(rule, "its ask opens nothing", "Set ask to read or write, above its permission.")
    is_file = rule.type is PatternType.FILE
    if is_file and not names:
        raise invalid(rule, "it has type 'file' but names the root folder", "Name a file.")

    spelled_as_folder = not is_file and (
        rule.type is PatternType.DIRECTORY or rule.pattern.endswith("/") or names[-1:] in ([], ["**"])
    )
    while spelled_as_folder and names[-1:] == ["**"]:
        names.pop()
    wild = [not is_file and bool(_WILDCARD.search(name)) for name in names]
    fixed_count = wild.index(True) if any(wild) else len(names)
    literal = None if any(wild) else "/".join(names)

    steps = [_step(rule, name) if is_wild else name for name, is_wild in zip(names, wild, strict=True)]
    if rule.level is Level.NONE and "/" not in rule.pattern and not is_file and names:
        steps.insert(0, None)
        fixed_count = 0
    if spelled_as_folder or rule.level is Level.NONE or (literal and not is_file):
        steps.append(None)

    fixed = tuple(names[:fixed_count])
    return Pattern(
        steps=tuple(steps),
        fixed=fixed,
        literal=literal,
        picks_by_name=any(name.strip("*") for name in names[fixed_count:]),
        folder="/".join(fixed[:-1] if literal and not spelled_as_folder else fixed),
        has_workspace_prefix=has_workspace_prefix,
    )


def invalid(rule: Rule, cause: str, fix: str) -> InvalidConfigurationError:
    return InvalidConfigurationError(f"The rule {rule} is not valid: {cause}", hint=fix)


def _names(rule: Rule) -> tuple[list[str], bool]:
    text = rule.pattern
    if not text.strip():
        raise invalid(rule, "its pattern is empty", "Write '**/*' to mean every path.")
    if len(text) > MAX_PATTERN_LENGTH or "\0" in text:
        raise invalid(rule, "it is too long or holds a NUL", f"Use at most {MAX_PATTERN_LENGTH} characters.")
    if rule.type is not PatternType.FILE and _SLASH_IN_BRACES.search(text):
        raise invalid(rule, "braces stay within one name", "Write one rule for each folder.")
    names = [name for name in text.split("/") if name not in ("", ".")]
    if ".." in names:
        raise invalid(rule, "it holds '..'", "Write the path from the codebase's root.")
    has_workspace_prefix = text == "/workspace" or text.startswith("/workspace/")
    return names[has_workspace_prefix:], has_workspace_prefix


def _step(rule: Rule, name: str) -> NameTest | None:
    if name == "**":
        return None
    try:
        alternatives, _ = fnmatch.translate(name, flags=_GLOB_FLAGS, limit=_MAX_ALTERNATIVES)
    except PatternLimitException:
        raise invalid(
            rule, f"its braces give over {_MAX_ALTERNATIVES} alternatives", "Use '*' or several rules."
        ) from None
    return re.compile("|".join(alternatives)).fullmatch
