"""The seccomp program of every process in a sandbox: a deny list, and the calls that the gate sees."""

import errno
import os
import socket
import struct
import termios
from functools import cache

import pyseccomp as seccomp

from agentfense_runtimes import kernel
from agentfense_runtimes.gate.calls import OPEN_FLAGS_THAT_CHANGE, Watch, watched_calls

_REFUSED = """
    acct add_key bpf chroot clock_settime delete_module fanotify_init finit_module fsconfig fsmount fsopen
    fspick init_module ioperm iopl kcmp kexec_file_load kexec_load keyctl lookup_dcookie migrate_pages
    modify_ldt mount mount_setattr move_mount move_pages nfsservctl open_by_handle_at open_tree
    perf_event_open pidfd_getfd pivot_root process_madvise process_vm_readv process_vm_writev ptrace quotactl
    quotactl_fd reboot request_key setdomainname sethostname setns settimeofday swapoff
    swapon syslog umount2 unshare uselib userfaultfd vhangup
    _sysctl afs_syscall create_module get_kernel_syms get_mempolicy getpmsg mbind name_to_handle_at putpmsg
    query_module security set_mempolicy sysfs tuxcall ustat vserver
"""

# Their arguments are out of a filter's sight. ENOSYS makes callers fall back to the older calls.
_ABSENT = "clone3 openat2 io_uring_setup io_uring_enter io_uring_register"
_ABSENT += " memfd_secret process_mrelease pkey_alloc pkey_free pkey_mprotect"

# A deny list knows nothing of calls that are newer than it, so those are absent too. libseccomp cannot
# compare call numbers, so these instructions go before its own. x32 numbers pass on, to be killed there.
_FIRST_UNKNOWN_CALL, _X32_BIT = 450, 0x4000_0000
_LOAD_NUMBER, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x35, 0x06
_NO_UNKNOWN_CALLS = b"".join(
    struct.pack("HBBI", *instruction)
    for instruction in (
        (_LOAD_NUMBER, 0, 0, 0),
        (_JUMP_IF_AT_LEAST, 0, 2, _FIRST_UNKNOWN_CALL),
        (_JUMP_IF_AT_LEAST, 1, 0, _X32_BIT),
        (_RETURN, 0, 0, seccomp.ERRNO(errno.ENOSYS)),
    )
)

# The bits of PER_LINUX32 and UNAME26, and the value that only asks, are all that Docker allows.
_HARMLESS_PERSONALITY = 0x2_0008

_NAMESPACE_FLAGS = (
    kernel.CLONE_NEWUSER,
    kernel.CLONE_NEWNS,
    kernel.CLONE_NEWCGROUP,
    kernel.CLONE_NEWUTS,
    kernel.CLONE_NEWIPC,
    kernel.CLONE_NEWPID,
    kernel.CLONE_NEWNET,
)

# Other families load rarely used kernel code, and AF_VSOCK is not held by a network namespace at all.
_SOCKET_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}

# A file's owner could move it out of its project quota with the first two, or preallocate with the others.
_QUOTA_REQUESTS = (0x401C_5820, 0x4008_6602, 0x4030_5828, 0x4030_582A, 0x4030_5839)

_INT = 0xFFFF_FFFF  # The kernel ignores the upper half of an int argument, so the filter must too.


@cache
def program(watch: Watch) -> bytes:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    # A foreign ABI has other call numbers, and would go around all that follows.
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    rules.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # A tree of comparisons, in place of a list.
    _add_deny_list(rules)
    if watch is not Watch.NOTHING:
        _add_gate(rules, watch)
    with open(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return _NO_UNKNOWN_CALLS + file.read()


def _add_deny_list(rules: seccomp.SyscallFilter) -> None:
    refuse = seccomp.ERRNO(errno.EPERM)
    for name in _REFUSED.split():
        rules.add_rule(refuse, name)
    for name in _ABSENT.split():
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    # It takes any amount of disk faster than a watch can see. The C library writes zeros in its place.
    rules.add_rule(seccomp.ERRNO(errno.EOPNOTSUPP), "fallocate")
    for flag in _NAMESPACE_FLAGS:
        rules.add_rule(refuse, "clone", _has_bit(0, flag))
    for request in (termios.TIOCSTI, termios.TIOCLINUX, *_QUOTA_REQUESTS):
        rules.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, _INT, request))

    for bit in (1 << shift for shift in range(32)):
        if not bit & _HARMLESS_PERSONALITY:
            # The query has every bit set. Any other value with this bit has a clear one next to a set one.
            following = (bit << 1 | bit >> 31) & _INT
            while following & _HARMLESS_PERSONALITY:
                following <<= 1
            rules.add_rule(refuse, "personality", seccomp.Arg(0, seccomp.MASKED_EQ, bit | following, bit))

    unsupported = seccomp.ERRNO(errno.EAFNOSUPPORT)
    for name in ("socket", "socketpair"):
        rules.add_rule(unsupported, name, seccomp.Arg(0, seccomp.GT, max(_SOCKET_FAMILIES)))
        for family in set(range(max(_SOCKET_FAMILIES))) - _SOCKET_FAMILIES:
            rules.add_rule(unsupported, name, seccomp.Arg(0, seccomp.EQ, family))


def _add_gate(rules: seccomp.SyscallFilter, watch: Watch) -> None:
    for number, call in watched_calls().items():
        if call.open_flags is None or watch is Watch.CHANGES_AND_READS:
            rules.add_rule(seccomp.NOTIFY, number)
        else:
            for flag in OPEN_FLAGS_THAT_CHANGE:
                rules.add_rule(seccomp.NOTIFY, number, _has_bit(call.open_flags, flag))


def _has_bit(argument: int, bit: int) -> seccomp.Arg:
    return seccomp.Arg(argument, seccomp.MASKED_EQ, bit, bit)
