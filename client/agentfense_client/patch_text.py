"""A patch as a reader wants it, and not as `git apply` does."""

import re
from collections.abc import Iterable
from pathlib import Path

from agentfense_client.local_tree import IgnoredPaths
from agentfense_client.types import Change
from agentfense_proto.git_paths import is_gits_own

# In a hunk of text every line has a prefix, so none can pass for this.
_BINARY = re.compile(r"^GIT binary patch\n(?:(?!diff --git ).*\n)*", re.MULTILINE)


def without_binary_data(patch: str) -> str:
    return _BINARY.sub("Binary file\n", patch)


def paths_worth_reviewing(changes: Iterable[Change], folder: Path) -> list[str]:
    """Without what `apply` would leave out, such as caches."""
    ignored = IgnoredPaths(folder)
    paths = (path for change in changes for path in (change.path, change.old_path) if path)
    return [path for path in paths if not is_gits_own(path) and not ignored.cause(path, False)]
