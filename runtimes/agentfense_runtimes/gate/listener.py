"""Answers the calls that wait on one seccomp listener."""

import errno
import fcntl
import logging
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from agentfense_runtimes import kernel
from agentfense_runtimes.denial import CONNECT, Denial
from agentfense_runtimes.gate.calls import Call, PathArgument, watched_calls
from agentfense_runtimes.gate.judge import DiskFullError, Judge
from agentfense_runtimes.gate.resolve import Resolved, resolve

log = logging.getLogger(__name__)

MAX_DENIALS = 200
_SMALLEST_DEBT_SECONDS = 0.002

_RECEIVE, _SEND, _SET_FLAGS = 0xC050_2100, 0xC018_2101, 0x4008_2104
_NOTIFICATION = struct.Struct("QI4xi12x6Q")  # id, pid, call number, arguments
_RESPONSE = struct.Struct("Q8xiI")  # id, error, flags
_CONTINUE = _SYNCHRONOUS_WAKE_UP = 1
_CREAT_FLAGS = os.O_CREAT | os.O_WRONLY | os.O_TRUNC


class Listener:
    def __init__(
        self, descriptor: int, judge: Judge, on_denial: Callable[[Denial], None], cpu_share: float
    ) -> None:
        """`cpu_share` is the sandbox's quota in cores, or 0."""
        self._on_denial, self._cpu_share = on_denial, cpu_share
        self._paid_until = 0.0
        self._descriptor = descriptor
        self._judge = judge
        self._paths = kernel.PathReader()
        self._calls = watched_calls()
        self._denials: dict[tuple[str, str], Denial] = {}
        self._denials_lock = threading.Lock()
        # From Linux 6.6, caller and gate can hand one CPU back and forth.
        with suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNCHRONOUS_WAKE_UP)

    def take_denials(self) -> list[Denial]:
        with self._denials_lock:
            denials, self._denials = self._denials, {}
        return list(denials.values())

    def answer_one(self) -> None:
        """ENOENT from either ioctl means that the caller was killed or interrupted."""
        notification = bytearray(_NOTIFICATION.size)  # With bytes, `ioctl` makes and drops a TypeError.
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, notification)
        except (FileNotFoundError, InterruptedError):
            return
        identifier, pid, number, *arguments = _NOTIFICATION.unpack(notification)
        error = 0
        try:
            if denial := self._decide(self._calls[number], pid, arguments):
                self.record(denial)
                error = errno.EACCES
        except DiskFullError:
            error = errno.EDQUOT
        except OSError:
            pass  # A bad pointer or path: the kernel has the exact error for it.
        except Exception:
            log.exception("the gate failed on system call %d", number)
            error = errno.EACCES
        if 0 < self._cpu_share < 1:
            self._pay_for_time()
        response = bytearray(_RESPONSE.pack(identifier, -error, 0 if error else _CONTINUE))
        try:
            fcntl.ioctl(self._descriptor, _SEND, response)
        except FileNotFoundError:
            return

    def _pay_for_time(self) -> None:
        """This thread's work is outside the sandbox's cgroup, so its caller waits it off at the quota's rate."""
        if (owed := time.thread_time() - self._paid_until) > _SMALLEST_DEBT_SECONDS:
            self._paid_until += owed
            time.sleep(owed * (1 / self._cpu_share - 1))

    def record(self, denial: Denial) -> None:
        if (denial.operation, denial.path) not in self._denials:
            self._on_denial(denial)
        with self._denials_lock:
            self._denials[denial.operation, denial.path] = denial
            if len(self._denials) > MAX_DENIALS:  # The latest are the likeliest cause of a failure.
                of_files = (key for key in self._denials if key[0] != CONNECT)
                del self._denials[next(of_files, next(iter(self._denials)))]

    def _decide(self, call: Call, pid: int, arguments: list[int]) -> Denial | None:
        judge = self._judge
        if call.operation == "open":
            flags = _CREAT_FLAGS if call.open_flags is None else arguments[call.open_flags]
            follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
            return judge.open(self._resolve(call.target, pid, arguments, follow), flags)
        target = self._resolve(call.target, pid, arguments, call.operation in ("write", "chmod"))
        if call.source is None:
            return judge.create(target) if call.operation == "create" else judge.alter(call.operation, target)
        source = self._resolve(call.source, pid, arguments, False)
        if call.operation == "link":
            denial = judge.link(source, target)
        else:
            denial = judge.rename(
                source, target, 0 if call.rename_flags is None else arguments[call.rename_flags]
            )
        return denial and denial._replace(other_side=source.as_written)

    def _resolve(self, where: PathArgument, pid: int, arguments: list[int], follow: bool) -> Resolved:
        folder = kernel.AT_FDCWD if where.folder is None else _as_int(arguments[where.folder])
        written = self._paths.read(pid, arguments[where.path])
        return resolve(self._judge.root, pid, folder, written, follow_last=follow)


def _as_int(register: int) -> int:
    return ((register & 0xFFFF_FFFF) ^ 0x8000_0000) - 0x8000_0000
