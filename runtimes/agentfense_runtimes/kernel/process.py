"""Namespaces, privileges, seccomp and memory, for the calling process or thread."""

import ctypes
import errno
import os
import struct

from agentfense_runtimes.kernel.libc import checked, libc, long, syscall

CLONE_NEWNS = 0x0002_0000
CLONE_NEWCGROUP = 0x0200_0000
CLONE_NEWUTS = 0x0400_0000
CLONE_NEWIPC = 0x0800_0000
CLONE_NEWUSER = 0x1000_0000
CLONE_NEWPID = 0x2000_0000
CLONE_NEWNET = 0x4000_0000

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38

_CAPABILITY_VERSION_3 = 0x2008_0522

_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
_SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5
SECCOMP_CALL_BY_MACHINE = {"x86_64": 317, "aarch64": 277}

# Looked up now, so that no forked child has to.
_setns, _unshare, _prctl, _capset = libc.setns, libc.unshare, libc.prctl, libc.capset


def _set_process_flag(option: int, value: int) -> None:
    checked(_prctl(option, long(value), long(0), long(0), long(0)), "prctl")


def join_namespaces(descriptor: int, kinds: int) -> None:
    checked(_setns(descriptor, kinds), "setns")


def unshare(kinds: int) -> None:
    checked(_unshare(kinds), "unshare")


def return_free_memory() -> None:
    """Each of malloc's arenas would otherwise keep as much as its threads ever used at once."""
    libc.malloc_trim(0)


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
    checked(_capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)), "capset")
    _set_process_flag(_PR_SET_NO_NEW_PRIVS, 1)


def install_filter(program: bytes) -> int:
    """Returns the listener. Without WAIT_KILLABLE_RECV a signal would interrupt a call being judged."""
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER | _SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    number = SECCOMP_CALL_BY_MACHINE[os.uname().machine]
    return checked(syscall(number, _SECCOMP_SET_MODE_FILTER, flags, header), "seccomp")
