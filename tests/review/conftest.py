import os
import shlex
import stat

import pytest

from tests.harness import output

FILES = {"a.txt": "a\n", "src/b.py": "b\n", "src/c.py": "c\n", "src/.env": "HIDDEN\n", "id.key": "HIDDEN\n"}


@pytest.fixture
def isolated(harness):
    return harness.own_sandbox(FILES, isolated=True)


def listed(changes):
    return {each.path: each.old_path or each.kind for each in changes}


def tree_of(root):
    """What git can tell apart."""
    found = {}
    for path in root.rglob("*"):
        mode, name = path.lstat().st_mode, str(path.relative_to(root))
        if stat.S_ISLNK(mode):
            found[name] = os.readlink(path)
        elif stat.S_ISREG(mode):
            found[name] = (path.read_bytes(), bool(mode & 0o100))
    return found


def files_inside(sandbox):
    """Each file holds one word."""
    lines = output(sandbox, "find . -type f -exec grep -H . {} +").splitlines()
    return dict(line.removeprefix("./").split(":") for line in lines)


def write_inside(sandbox, path, text):
    output(sandbox, f"mkdir -p $(dirname {path}) && printf %s {shlex.quote(text)} > {path}")
