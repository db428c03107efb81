"""Paths that belong to git itself. They are in no patch, and are never applied to a local folder."""

import re

# With the other spellings of the name on Windows and macOS, as git has them.
_IGNORED_ON_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_OWN = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])", re.IGNORECASE)


def is_gits_own(path: str) -> bool:
    return bool(_OWN.search(_IGNORED_ON_MACOS.sub("", path)))
