"""The C library. Calls numbered from 424 have the same number on every architecture."""

import ctypes
import os

AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000

libc = ctypes.CDLL(None, use_errno=True)
syscall, long = libc.syscall, ctypes.c_long


def checked(result: int, subject: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
    return result
