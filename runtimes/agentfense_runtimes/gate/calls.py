"""The system calls that the gate sees, and where their arguments are."""

import os
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import pyseccomp as seccomp

OPEN_FLAGS_THAT_CHANGE = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)


class Watch(Enum):
    NOTHING = auto()
    CHANGES = auto()
    CHANGES_AND_READS = auto()


class PathArgument(NamedTuple):
    folder: int | None
    """The index of the descriptor that a relative path starts from. None is the working folder."""
    path: int


class Call(NamedTuple):
    """Numbers are indexes of arguments."""

    operation: str
    target: PathArgument
    source: PathArgument | None = None
    open_flags: int | None = None
    rename_flags: int | None = None


_FIRST, _SECOND = PathArgument(None, 0), PathArgument(None, 1)
_FIRST_AT, _SECOND_AT = PathArgument(0, 1), PathArgument(2, 3)

_CALLS = {
    "open": Call("open", _FIRST, open_flags=1),
    "openat": Call("open", _FIRST_AT, open_flags=2),
    "creat": Call("open", _FIRST),
    "mkdir": Call("create", _FIRST),
    "mkdirat": Call("create", _FIRST_AT),
    "mknod": Call("create", _FIRST),
    "mknodat": Call("create", _FIRST_AT),
    "symlink": Call("create", _SECOND),
    "symlinkat": Call("create", PathArgument(1, 2)),
    "unlink": Call("remove", _FIRST),
    "unlinkat": Call("remove", _FIRST_AT),
    "rmdir": Call("remove", _FIRST),
    "truncate": Call("write", _FIRST),
    "chmod": Call("chmod", _FIRST),
    "fchmodat": Call("chmod", _FIRST_AT),
    "link": Call("link", _SECOND, source=_FIRST),
    "linkat": Call("link", _SECOND_AT, source=_FIRST_AT),
    "rename": Call("rename", _SECOND, source=_FIRST),
    "renameat": Call("rename", _SECOND_AT, source=_FIRST_AT),
    "renameat2": Call("rename", _SECOND_AT, source=_FIRST_AT, rename_flags=4),
}


@cache
def watched_calls() -> dict[int, Call]:
    """By number. libseccomp gives a negative one to a call that this architecture lacks."""
    numbered = {seccomp.resolve_syscall(seccomp.Arch.NATIVE, name): call for name, call in _CALLS.items()}
    return {number: call for number, call in numbered.items() if number >= 0}
