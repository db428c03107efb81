"""Limits, and the killing of exactly one command's processes, on cgroup v1 and v2."""

import errno
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from agentfense_proto.errors import HostCapabilityError

CONTROLLERS = ("memory", "pids", "cpu")
V1_CONTROLLERS = (*CONTROLLERS, "cpuacct")
# The last two are how kernels tell of a pid that lives on only as a group's, a session's or a thread's id.
_PROCESS_IS_GONE = (errno.ESRCH, errno.EINVAL, errno.ENOENT)
_GROUP_IS_GONE = (errno.ENOENT, errno.ENODEV)
_PINNED_AT_ONCE = 512
CPU_PERIOD_MICROSECONDS = 100_000
KILL_PATIENCE_SECONDS = 5


class Limits(NamedTuple):
    memory_bytes: int
    cpu_quota: int
    """Microseconds in each period. 0 is no quota."""
    cpu_shares: int
    pids_limit: int


def read_file(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b"")).decode()
    finally:
        os.close(descriptor)


def write_file(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


@contextmanager
def _unless_removed() -> Iterator[None]:
    """Docker removes the groups beneath a container with it, once they are empty."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GROUP_IS_GONE:
            raise


@dataclass(frozen=True)
class Cgroup:
    """One group, which on v1 is a folder in each controller's hierarchy."""

    folders: dict[str, str]
    unified: bool
    held: dict[str, int] | None = field(default=None, compare=False)
    """The counters that stay open, by name."""

    def child(self, name: str, *, holds_counters: bool = False) -> "Cgroup":
        """`holds_counters` is for a group that one thread at a time reads around each command."""
        folders = {key: f"{folder}/{name}" for key, folder in self.folders.items()}
        return Cgroup(folders, self.unified, {} if holds_counters else None)

    def create(self) -> "Cgroup":
        with ExitStack() as undo:
            for folder in self._distinct_folders():
                os.mkdir(folder)
                undo.callback(os.rmdir, folder)
            undo.pop_all()
        return self

    def delegate_controllers(self) -> None:
        """On v2, children get no limits or counters without this."""
        if self.unified:
            write_file(self._file("cgroup.subtree_control"), " ".join(f"+{name}" for name in CONTROLLERS))

    def limit(self, limits: Limits) -> None:
        if self.unified:
            swap_file, swap_value = "memory.swap.max", 0
            settings: dict[str, object] = {
                "memory.max": limits.memory_bytes,
                "cpu.max": f"{limits.cpu_quota or 'max'} {CPU_PERIOD_MICROSECONDS}",
                # 1024 shares and a weight of 100 are each version's default.
                "cpu.weight": min(max(limits.cpu_shares * 100 // 1024, 1), 10_000),
            }
        else:
            swap_file, swap_value = "memory.memsw.limit_in_bytes", limits.memory_bytes
            settings = {"memory.limit_in_bytes": limits.memory_bytes, "cpu.shares": limits.cpu_shares}
            if limits.cpu_quota:
                settings["cpu.cfs_period_us"] = CPU_PERIOD_MICROSECONDS
                settings["cpu.cfs_quota_us"] = limits.cpu_quota
        settings["pids.max"] = limits.pids_limit
        if os.path.exists(self._file(swap_file)):
            settings[swap_file] = swap_value
        elif psutil.swap_memory().total:
            raise HostCapabilityError(
                "The memory limit cannot be enforced: the host has swap, and its kernel does not count it",
                hint="Boot with swapaccount=1, or turn swap off.",
            )
        for name, value in settings.items():
            try:
                write_file(self._file(name), value)
            except OSError as error:
                raise HostCapabilityError(
                    f"The limit {name}={value} cannot be enforced: {error.strerror}",
                    hint="Ask for a value that the kernel and the server's own cgroup allow.",
                ) from None

    def entry_files(self) -> list[str]:
        """A single-threaded process joins by writing 0 to each.

        On v1, `tasks` spares it the RCU grace period of several milliseconds that `cgroup.procs` waits for.
        """
        name = "cgroup.procs" if self.unified else "tasks"
        return [f"{folder}/{name}" for folder in self._distinct_folders()]

    def add(self, pid: int) -> None:
        for folder in self._distinct_folders():
            write_file(f"{folder}/cgroup.procs", pid)

    def task_count(self) -> int:
        return self._number("pids.current")

    def oom_kills(self) -> int:
        return self._number("memory.events" if self.unified else "memory.oom_control", "oom_kill")

    def refused_forks(self) -> int:
        return self._number("pids.events", "max")

    def cpu_seconds(self) -> float:
        if self.unified:
            return self._number("cpu.stat", "usage_usec") / 1e6
        return self._number("cpuacct.usage") / 1e9

    def memory_in_use(self) -> int:
        return self._number("memory.current" if self.unified else "memory.usage_in_bytes")

    def peak_memory_file(self) -> str:
        return self._file("memory.peak" if self.unified else "memory.max_usage_in_bytes")

    def send_signal(self, number: int) -> None:
        self._signal_members(self.members(), number)

    def members(self) -> set[int]:
        with _unless_removed():
            return set(map(int, read_file(self._file("cgroup.procs")).split()))
        return set()

    def kill(self, spare: int | None = None) -> None:
        """Returns once no process but `spare` is in the group, or when the rest has outlived SIGKILL for long."""
        deadline = time.monotonic() + KILL_PATIENCE_SECONDS
        with _unless_removed(), self._forks_refused():
            while (victims := self.members() - {spare}) and time.monotonic() < deadline:
                self._signal_members(victims, signal.SIGKILL)
                time.sleep(0.001)

    def all_members(self) -> set[int]:
        """With those of its children."""
        return self.members().union(*(child.members() for child in self.children()))

    def children(self) -> list["Cgroup"]:
        with _unless_removed():
            return [self.child(entry.name) for entry in os.scandir(self.folders["pids"]) if entry.is_dir()]
        return []

    def limits_in_force(self) -> Limits:
        """Without the shares, which v2 rounds."""
        if self.unified:
            memory, quota = self._number("memory.max"), read_file(self._file("cpu.max")).split()[0]
        else:
            memory, quota = self._number("memory.limit_in_bytes"), read_file(self._file("cpu.cfs_quota_us"))
        return Limits(memory, 0 if quota == "max" else max(int(quota), 0), 0, self._number("pids.max"))

    def close_counters(self) -> None:
        while self.held:
            os.close(self.held.popitem()[1])

    def remove(self) -> None:
        """Removes the group and those beneath it, with any process that is still in them."""
        self.close_counters()
        for folder in self._distinct_folders():
            try:
                with _unless_removed():
                    os.rmdir(folder)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                with _unless_removed():
                    self._empty_and_remove()
                return

    def _empty_and_remove(self) -> None:
        for name in {
            entry.name for folder in self._existing() for entry in os.scandir(folder) if entry.is_dir()
        }:
            self.child(name).remove()
        for folder in self._existing():
            try:
                os.rmdir(folder)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                self.kill()
                os.rmdir(folder)

    def _signal_members(self, pids: set[int], number: int) -> None:
        """Oldest first, so that a shell has its signal before it sees its child die of it."""
        ordered = sorted(pids)
        for start in range(0, len(ordered), _PINNED_AT_ONCE):
            # A pid can be reused at any time. Once a descriptor pins it, a second look at the group is final.
            with ExitStack() as cleanup:
                pinned = {}
                for pid in ordered[start : start + _PINNED_AT_ONCE]:
                    try:
                        pinned[pid] = os.pidfd_open(pid)
                    except OSError as error:
                        if error.errno not in _PROCESS_IS_GONE:
                            raise
                    else:
                        cleanup.callback(os.close, pinned[pid])
                for pid in sorted(self.members() & pinned.keys()):
                    with suppress(ProcessLookupError):
                        signal.pidfd_send_signal(pinned[pid], number)

    @contextmanager
    def _forks_refused(self) -> Iterator[None]:
        before = read_file(self._file("pids.max"))
        write_file(self._file("pids.max"), 0)
        try:
            yield
        finally:
            write_file(self._file("pids.max"), before)

    def _number(self, file: str, name: str | None = None) -> int:
        held = {} if self.held is None else self.held
        try:
            if file not in held:
                held[file] = os.open(self._file(file), os.O_RDONLY)
            words = os.pread(held[file], 4096, 0).decode().split()  # These few lines come in one read.
        except OSError as error:
            if error.errno not in _GROUP_IS_GONE:
                raise
            return 0
        finally:
            if self.held is None and held:
                os.close(held[file])
        return int(words[words.index(name) + 1 if name else 0])

    def _file(self, name: str) -> str:
        controller = name.partition(".")[0]
        return f"{self.folders['pids' if controller == 'cgroup' else controller]}/{name}"

    def _distinct_folders(self) -> list[str]:
        return list(dict.fromkeys(self.folders.values()))

    def _existing(self) -> list[str]:
        return [folder for folder in self._distinct_folders() if os.path.isdir(folder)]
