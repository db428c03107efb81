"""Syncs and project quotas."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator

from agentfense_runtimes.kernel.libc import checked, libc, syscall

_Q_GETQUOTA, _Q_SETQUOTA, _Q_XGETQSTATV = 0x80_0007, 0x80_0008, 0x5808
_PRJQUOTA, _QIF_LIMITS, _PROJECT_QUOTA_ENFORCED = 2, 5, 0x20
_QUOTA = struct.Struct("8QI4x")  # if_dqblk
_QUOTACTL_FD = 443


def sync_path(path: str) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_file_system(path: str) -> None:
    with _opened(path) as descriptor:
        checked(libc.syncfs(descriptor), path)


def enforces_project_quotas(folder: str) -> bool:
    state = ctypes.create_string_buffer(b"\1", 160)  # fs_quota_statv, version 1
    try:
        _project_quota(folder, _Q_XGETQSTATV, 0, state)
    except OSError:
        return False
    return bool(struct.unpack_from("H", state, 2)[0] & _PROJECT_QUOTA_ENFORCED)


def limit_project(folder: str, project: int, most_bytes: int, most_files: int) -> None:
    limits = _QUOTA.pack(most_bytes // 1024, 0, 0, most_files, 0, 0, 0, 0, _QIF_LIMITS)
    _project_quota(folder, _Q_SETQUOTA, project, limits)


def project_use(folder: str, project: int) -> tuple[int, int]:
    quota = ctypes.create_string_buffer(_QUOTA.size)
    _project_quota(folder, _Q_GETQUOTA, project, quota)
    values = _QUOTA.unpack(quota.raw)
    return values[2], values[5]


def _project_quota(folder: str, command: int, project: int, data: object) -> None:
    with _opened(folder) as descriptor:
        checked(
            syscall(_QUOTACTL_FD, descriptor, ctypes.c_uint(command << 8 | _PRJQUOTA), project, data), folder
        )


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
