"""Mounts that are held as descriptors."""

import os
import struct

from agentfense_runtimes.kernel.libc import AT_EMPTY_PATH, AT_FDCWD, checked, long, syscall

_FSCONFIG_SET_FLAG = 0
_FSCONFIG_SET_STRING = 1
_FSCONFIG_CMD_CREATE = 6
_FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = _OPEN_TREE_CLONE = 1
_MOUNT_ATTR_RDONLY = 0x1
_MOUNT_ATTR_NOSUID_NODEV = 0x2 | 0x4
_MOVE_MOUNT_F_EMPTY_PATH = 0x4
_MS_PRIVATE = 1 << 18

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT = range(428, 433)
_MOUNT_SETATTR = 442


def new_mount(file_system: str, options: dict[str, str | None]) -> int:
    """A mount that is in no mount table, and goes away with its last descriptor."""
    context = checked(syscall(_FSOPEN, file_system.encode(), _FSOPEN_CLOEXEC), file_system)
    try:
        for key, value in options.items():
            command = _FSCONFIG_SET_FLAG if value is None else _FSCONFIG_SET_STRING
            text = None if value is None else value.encode()
            checked(syscall(_FSCONFIG, context, command, key.encode(), text, 0), key)
        checked(syscall(_FSCONFIG, context, _FSCONFIG_CMD_CREATE, None, None, 0), file_system)
        return checked(syscall(_FSMOUNT, context, _FSMOUNT_CLOEXEC, _MOUNT_ATTR_NOSUID_NODEV), file_system)
    finally:
        os.close(context)


def clone_mount(path: str) -> int:
    """A detached, private bind mount of one folder."""
    mount = checked(syscall(_OPEN_TREE, AT_FDCWD, os.fsencode(path), _OPEN_TREE_CLONE | os.O_CLOEXEC), path)
    try:
        attributes = struct.pack("QQQQ", _MOUNT_ATTR_NOSUID_NODEV, 0, _MS_PRIVATE, 0)
        checked(syscall(_MOUNT_SETATTR, mount, b"", AT_EMPTY_PATH, attributes, long(len(attributes))), path)
    except OSError:
        os.close(mount)
        raise
    return mount


def make_read_only(path: str) -> None:
    """That one mount, and not those beneath it."""
    attributes = struct.pack("QQQQ", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    checked(syscall(_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), 0, attributes, long(len(attributes))), path)


def attach_mount(mount: int, path: str) -> None:
    checked(syscall(_MOVE_MOUNT, mount, b"", AT_FDCWD, os.fsencode(path), _MOVE_MOUNT_F_EMPTY_PATH), path)
