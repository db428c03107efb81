"""Which local paths stay out of an upload."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

# What the published SDK leaves out.
DEFAULT_IGNORE_PATTERNS = [
    *(".git", ".env", ".DS_Store", "Thumbs.db"),
    *("node_modules", "venv", ".venv", ".tox"),
    *("__pycache__", "*.pyc", "*.pyo", "*.egg-info", ".pytest_cache", ".mypy_cache", ".ruff_cache"),
]
_POSIX_CLASSES = {
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
    "blank": " \t",
    "space": " \t-\r",
}
GITIGNORE, SANDBOXIGNORE = ".gitignore", ".sandboxignore"


def read_ignore_file(path: Path | str) -> list[str]:
    return re.split(r"\r?\n", Path(path).read_bytes().decode("utf-8-sig", "surrogateescape"))


def _spelled_out(line: str) -> str:
    line = re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES.get(found[1], found[0]), line)
    return re.sub(r"/\*\*(/? *)$", r"/**/*\1", line)


class _List:
    """The patterns of one file.

    pathspec's expressions also match all that is beneath a matching folder. Git judges each entry by its
    own path, and never enters an ignored folder, so they are cut down to that.
    """

    def __init__(self, lines: Iterable[str], folder: str = "") -> None:
        self._skipped = len(folder) + 1 if folder else 0
        self._ignores, expressions = [], []
        for line in reversed(list(lines)):  # The last one that matches decides.
            try:
                pattern = GitIgnoreSpecPattern(_spelled_out(line))
            except (ValueError, re.error):
                continue  # In git, such a line matches nothing.
            if pattern.regex is not None:
                expression = str(pattern.regex.pattern).replace("(?P<ps_d>/)", r"/\Z").replace("|$)", r"|\Z)")
                expressions.append(f"({'' if expression.startswith('^') else '.*'}{expression})")
                self._ignores.append(bool(pattern.include))
        self._match = re.compile("|".join(expressions) or "(?!)", re.DOTALL).match

    def verdict(self, path: str) -> bool | None:
        match = self._match(path[self._skipped :])
        return self._ignores[match.lastindex - 1] if match and match.lastindex else None


class IgnoreRules(NamedTuple):
    """In order of precedence. A .gitignore cannot bring back `.git` or `.env`; a .sandboxignore can."""

    given: tuple[_List, ...]
    sandboxignore: tuple[_List, ...]
    defaults: tuple[_List, ...]
    gitignore: tuple[_List, ...]

    @classmethod
    def starting_with(cls, patterns: Iterable[str] | None, *, use_defaults: bool = True) -> "IgnoreRules":
        if isinstance(patterns, str):  # Taken apart, "*.log" would ignore everything.
            patterns = [patterns]
        return cls(
            (_List(patterns),) if patterns else (), (), (_List(DEFAULT_IGNORE_PATTERNS),) * use_defaults, ()
        )

    def with_file(self, name: str, lines: list[str], folder: str) -> "IgnoreRules":
        added = (_List(lines, folder),)
        if name == GITIGNORE:
            return self._replace(gitignore=added + self.gitignore)
        return self._replace(sandboxignore=added + self.sandboxignore)

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        spelled = f"{path}/" if is_folder else path
        for lists in self:
            for each in lists:
                if (verdict := each.verdict(spelled)) is not None:
                    return verdict
        return False
