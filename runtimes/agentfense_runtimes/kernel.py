"""System calls that Python's library lacks. The only module that touches ctypes."""

import contextlib
import ctypes
import errno
import functools
import os
import struct
from collections.abc import Iterator

CLONE_NEWNS = 0x0002_0000
CLONE_NEWCGROUP = 0x0200_0000
CLONE_NEWUTS = 0x0400_0000
CLONE_NEWIPC = 0x0800_0000
CLONE_NEWUSER = 0x1000_0000
CLONE_NEWPID = 0x2000_0000
CLONE_NEWNET = 0x4000_0000

AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000

_RESOLVE_NO_MAGICLINKS = 0x02
_RESOLVE_NO_SYMLINKS = 0x04
_RESOLVE_BENEATH = 0x08
_RESOLVE_IN_ROOT = 0x10

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_CAPABILITY_VERSION_3 = 0x2008_0522

_FSCONFIG_SET_FLAG = 0
_FSCONFIG_SET_STRING = 1
_FSCONFIG_CMD_CREATE = 6
_FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = _OPEN_TREE_CLONE = 1
_MOUNT_ATTR_RDONLY = 0x1
_MOUNT_ATTR_NOSUID_NODEV = 0x2 | 0x4
_MOVE_MOUNT_F_EMPTY_PATH = 0x4
_MS_PRIVATE = 1 << 18

_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
_SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5

_Q_GETQUOTA, _Q_SETQUOTA, _Q_XGETQSTATV = 0x80_0007, 0x80_0008, 0x5808
_PRJQUOTA, _QIF_LIMITS, _PROJECT_QUOTA_ENFORCED = 2, 5, 0x20
_QUOTA = struct.Struct("8QI4x")  # if_dqblk

# Calls numbered from 424 have the same number on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT = range(428, 433)
_OPENAT2 = 437
_MOUNT_SETATTR = 442
_QUOTACTL_FD = 443
SECCOMP_CALL_BY_MACHINE = {"x86_64": 317, "aarch64": 277}

PATH_MAX = 4096
_PAGE_SIZE = 4096

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _setns, _unshare, _prctl, _capset = (
    _libc.syscall,
    _libc.setns,
    _libc.unshare,
    _libc.prctl,
    _libc.capset,
)
_long = ctypes.c_long


def _checked(result: int, subject: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
    return result


def _set_process_flag(option: int, value: int) -> None:
    _checked(_prctl(option, _long(value), _long(0), _long(0), _long(0)), "prctl")


def join_namespaces(descriptor: int, kinds: int) -> None:
    _checked(_setns(descriptor, kinds), "setns")


def unshare(kinds: int) -> None:
    _checked(_unshare(kinds), "unshare")


def keep_freed_memory(most_bytes: int) -> None:
    """Otherwise malloc gives each large buffer back, and the next one costs a fault for every page."""
    _libc.mallopt(_M_MMAP_THRESHOLD, most_bytes // 2)
    _libc.mallopt(_M_TRIM_THRESHOLD, most_bytes)


def adopt_orphans() -> None:
    _set_process_flag(_PR_SET_CHILD_SUBREAPER, 1)


def empty_bounding_set() -> None:
    """This process keeps its capabilities, but no program that it or a child executes can have any."""
    try:
        for capability in range(64):
            _set_process_flag(_PR_CAPBSET_DROP, capability)
    except OSError as error:
        if error.errno != errno.EINVAL:  # EINVAL is the end of the kernel's capabilities.
            raise


def become_unprivileged(uid: int) -> None:
    """With an empty bounding set, leaves this process with no capability, and no way to gain one."""
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    _set_process_flag(_PR_SET_DUMPABLE, 0)
    _checked(_capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)), "capset")
    _set_process_flag(_PR_SET_NO_NEW_PRIVS, 1)


def install_filter(program: bytes) -> int:
    """Returns the listener. Without WAIT_KILLABLE_RECV a signal would interrupt a call being judged."""
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER | _SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    number = SECCOMP_CALL_BY_MACHINE[os.uname().machine]
    return _checked(_syscall(number, _SECCOMP_SET_MODE_FILTER, flags, header), "seccomp")


@functools.cache
def _open_how(flags: int, resolve: int) -> tuple[bytes, ctypes.c_long]:
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, resolve)
    return how, _long(len(how))


def open_beneath(folder: int, path: str, flags: int) -> int:
    """Follows no symlink at any step: ELOOP. With O_PATH | O_NOFOLLOW, a last one is opened itself."""
    how = _open_how(flags, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)
    return _checked(_syscall(_OPENAT2, folder, os.fsencode(path or "."), *how), path)


def open_in_root(root: int, path: str, flags: int, *, follow_symlinks: bool = False) -> int:
    """Resolves the path as a process would whose root folder is `root`."""
    resolve = _RESOLVE_IN_ROOT | (_RESOLVE_NO_MAGICLINKS if follow_symlinks else _RESOLVE_NO_SYMLINKS)
    encoded, how = os.fsencode(path), _open_how(flags, resolve)
    # A rename or mount anywhere on the host during a step through ".." makes the kernel ask for a retry.
    for _ in range(64):
        descriptor = _syscall(_OPENAT2, root, encoded, *how)
        if descriptor >= 0 or ctypes.get_errno() != errno.EAGAIN:
            break
    return _checked(descriptor, path)


def new_mount(file_system: str, options: dict[str, str | None]) -> int:
    """A mount that is in no mount table, and goes away with its last descriptor."""
    context = _checked(_syscall(_FSOPEN, file_system.encode(), _FSOPEN_CLOEXEC), file_system)
    try:
        for key, value in options.items():
            command = _FSCONFIG_SET_FLAG if value is None else _FSCONFIG_SET_STRING
            text = None if value is None else value.encode()
            _checked(_syscall(_FSCONFIG, context, command, key.encode(), text, 0), key)
        _checked(_syscall(_FSCONFIG, context, _FSCONFIG_CMD_CREATE, None, None, 0), file_system)
        return _checked(_syscall(_FSMOUNT, context, _FSMOUNT_CLOEXEC, _MOUNT_ATTR_NOSUID_NODEV), file_system)
    finally:
        os.close(context)


def clone_mount(path: str) -> int:
    """A detached, private bind mount of one folder."""
    mount = _checked(_syscall(_OPEN_TREE, AT_FDCWD, os.fsencode(path), _OPEN_TREE_CLONE | os.O_CLOEXEC), path)
    try:
        attributes = struct.pack("QQQQ", _MOUNT_ATTR_NOSUID_NODEV, 0, _MS_PRIVATE, 0)
        _checked(
            _syscall(_MOUNT_SETATTR, mount, b"", _AT_EMPTY_PATH, attributes, _long(len(attributes))), path
        )
    except OSError:
        os.close(mount)
        raise
    return mount


def make_read_only(path: str) -> None:
    """That one mount, and not those beneath it."""
    attributes = struct.pack("QQQQ", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    _checked(
        _syscall(_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), 0, attributes, _long(len(attributes))), path
    )


def attach_mount(mount: int, path: str) -> None:
    _checked(_syscall(_MOVE_MOUNT, mount, b"", AT_FDCWD, os.fsencode(path), _MOVE_MOUNT_F_EMPTY_PATH), path)


def sync_path(path: str) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_file_system(path: str) -> None:
    with _opened(path) as descriptor:
        _checked(_libc.syncfs(descriptor), path)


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
        _checked(
            _syscall(_QUOTACTL_FD, descriptor, ctypes.c_uint(command << 8 | _PRJQUOTA), project, data), folder
        )


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class PathReader:
    """Reads paths from other processes' memory. Its buffers are reused, so each thread needs its own."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE_SIZE + 1)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE_SIZE)
        self._remote = (ctypes.c_size_t * 2)()
        self._one, self._no_flags = _long(1), _long(0)

    def read(self, pid: int, address: int) -> str:
        path = b""
        while len(path) < PATH_MAX:
            # The next page may be unmapped, so no read goes past this one.
            self._remote[0], self._remote[1] = address, _PAGE_SIZE - address % _PAGE_SIZE
            count = _libc.process_vm_readv(
                pid, self._local, self._one, self._remote, self._one, self._no_flags
            )
            self._buffer[_checked(count, "process_vm_readv")] = b"\0"
            part: bytes = self._buffer.value
            path += part
            if len(part) < count:
                return path.decode(errors="surrogateescape")
            address += count
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
