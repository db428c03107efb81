"""Small functions that the published SDK exports under this module's name."""

import getpass
import hashlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from agentfense_client.ignore_rules import DEFAULT_IGNORE_PATTERNS as DEFAULT_IGNORE_PATTERNS
from agentfense_client.ignore_rules import IgnoreRules, read_ignore_file
from agentfense_client.local_tree import LocalEntry, existing_folder, walk


def parse_ignore_file(path: str) -> list[str]:
    lines = map(str.strip, read_ignore_file(path)) if Path(path).exists() else ()
    return [line for line in lines if line and not line.startswith("#")]


def walk_directory(
    path: str,
    ignore_patterns: list[str] | None = None,
    include_default_ignores: bool = True,
    max_file_size: int = 50 * 1024 * 1024,
) -> Iterator[tuple[str, bytes]]:
    """The path and content of each regular file. One that is too large is left out with a warning."""
    for file in _files(
        path, IgnoreRules.starting_with(ignore_patterns, use_defaults=include_default_ignores)
    ):
        if file.found.stat().st_size > max_file_size:
            warnings.warn(f"{file.path} is left out: it is larger than {max_file_size} bytes", stacklevel=2)
        else:
            yield file.path, Path(file.found.path).read_bytes()


def count_files(path: str, ignore_patterns: list[str] | None = None) -> tuple[int, int]:
    """How many regular files an upload would hold, and their bytes."""
    sizes = [file.found.stat().st_size for file in _files(path, IgnoreRules.starting_with(ignore_patterns))]
    return len(sizes), sum(sizes)


def human_readable_size(size: int) -> str:
    power = min(max(int(abs(size)).bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.1f} {('B', 'KB', 'MB', 'GB', 'TB', 'PB')[power]}"


def generate_codebase_name(path: str) -> str:
    return re.sub(r"\W+", "-", Path(path).resolve().name).strip("-") or "unnamed-project"


def generate_owner_id() -> str:
    """The same id that the published SDK gives this user, so both list the same codebases."""
    try:
        user = getpass.getuser()
    except (ImportError, KeyError, OSError):  # A container's user may have no name.
        user = ""
    return "user_" + hashlib.sha256(f"sandbox-sdk-{user}".encode()).hexdigest()[:8]


def _files(path: str, rules: IgnoreRules) -> Iterator[LocalEntry]:
    entries = walk(existing_folder(path), rules)
    return (entry for entry in entries if not entry.is_ignored and entry.found.is_file(follow_symlinks=False))
