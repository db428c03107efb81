"""Puts confined processes into one sandbox, and knows which are still there."""

import itertools
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from agentfense_policies.policy import policy_for
from agentfense_runtimes import syscall_filter
from agentfense_runtimes.cgroups import Cgroup
from agentfense_runtimes.confined import Confined
from agentfense_runtimes.denial import Denial
from agentfense_runtimes.enclosure import Enclosure
from agentfense_runtimes.gate.calls import Watch
from agentfense_runtimes.gate.judge import Judge
from agentfense_runtimes.gate.listener import Listener
from agentfense_runtimes.launcher import Launcher, Program
from agentfense_runtimes.reaper import Reaper
from agentfense_runtimes.waiting import Waiting
from agentfense_runtimes.workspace.workspace import Workspace


@dataclass(frozen=True)
class Host:
    """What all sandboxes share."""

    launcher: Launcher
    uid: int
    use_gate: bool
    reaper: Reaper
    waiting: Waiting = field(default_factory=Waiting)

    def watch_for(self, workspace: Workspace, *, needs_gate: bool) -> Watch:
        if not self.use_gate or (workspace.policy.refuses_nothing and not needs_gate):
            return Watch.NOTHING
        return Watch.CHANGES_AND_READS if workspace.has_view_files else Watch.CHANGES


@dataclass(frozen=True)
class Hooks:
    """Called from the gate's threads."""

    on_denial: Callable[[Denial], None] = lambda _: None
    is_full: Callable[[], bool] = lambda: False
    has_storage_quota: bool = False
    """Only the gate holds a process that is already running to that."""


class Processes:
    def __init__(
        self, host: Host, enclosure: Enclosure, cgroup: Cgroup, cpu_share: float, watch: Watch
    ) -> None:
        """`watch` holds until it is occupied."""
        self.enclosure, self.cgroup, self.uid = enclosure, cgroup, host.uid
        self._host, self._cpu_share, self._first_watch = host, cpu_share, watch
        self._workspace: Workspace | None = None
        self._hooks = Hooks()
        self._judge = Judge(policy_for(()), enclosure.root, lambda: self._hooks.is_full())
        self._group_numbers = itertools.count()
        self._processes: set[Confined] = set()

    def occupy(self, workspace: Workspace, hooks: Hooks) -> None:
        self._workspace, self._hooks, self._judge.policy = workspace, hooks, workspace.policy

    @property
    def is_occupied(self) -> bool:
        return self._workspace is not None

    def count(self) -> int:
        """Each launch counts once, for as long as anything that it started lives."""
        return len(self._processes)

    def kill(self) -> None:
        for process in list(self._processes):
            process.kill()

    def wait(self) -> None:
        for process in list(self._processes):
            process.thread.join()

    def record_refused_socket(self, denial: Denial, inode: int | None) -> None:
        """For the command that holds the socket. If none does any more, it may have been any of them."""
        processes = list(self._processes)
        if len(processes) > 1 and inode:
            processes = [each for each in processes if _holds(each, f"socket:[{inode}]")] or processes
        for process in processes:
            process.gate.record(denial)
        if not processes:
            self._hooks.on_denial(denial)

    def watch(self, *, keep_gate: bool = False) -> Watch:
        if self._workspace is None:
            return self._first_watch
        return self._host.watch_for(
            self._workspace, needs_gate=keep_gate or self._hooks.has_storage_quota or self._hooks.is_full()
        )

    def new_cgroup(self, *, holds_counters: bool = False) -> Cgroup:
        return self.cgroup.child(str(next(self._group_numbers)), holds_counters=holds_counters).create()

    def spawn(self, program: Program, *, keep_gate: bool = False) -> Confined:
        with ExitStack() as undo:
            cgroup = self.new_cgroup(holds_counters=True)
            undo.callback(cgroup.remove)
            launched = self._host.launcher.spawn(
                self.enclosure.pidfd,
                program,
                uid=self._host.uid,
                cgroup_files=cgroup.entry_files() + self.enclosure.other_cgroup_files,
                security_label=self.enclosure.security_label,
                syscall_filter=syscall_filter.program(watch := self.watch(keep_gate=keep_gate)),
            )
            undo.callback(launched.close)
            undo.callback(launched.send_signal, signal.SIGKILL)
            gate = Listener(
                launched.listener, self._judge, lambda denial: self._hooks.on_denial(denial), self._cpu_share
            )
            process = Confined(launched, cgroup, gate, self._processes.discard)
            process.has_gate = watch is not Watch.NOTHING
            undo.pop_all()
        self._processes.add(process)
        process.thread.start()
        return process


def _holds(process: Confined, link: str) -> bool:
    for pid in set[int]().union(*(cgroup.members() for cgroup in list(process.cgroups))):
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if os.readlink(descriptor) == link:
                        return True
    return False
