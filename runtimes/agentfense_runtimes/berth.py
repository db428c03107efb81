"""All of a sandbox that needs no codebase, and so can be made before anyone asks for it."""

import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from agentfense_proto.errors import OutOfMemoryError
from agentfense_runtimes import kernel, layout
from agentfense_runtimes.cgroups import CPU_PERIOD_MICROSECONDS, Limits
from agentfense_runtimes.channels import Channels
from agentfense_runtimes.enclosure import Request, Runtime
from agentfense_runtimes.execution import KILLED
from agentfense_runtimes.gate.calls import Watch
from agentfense_runtimes.guarantees import checked_guarantees
from agentfense_runtimes.guest import guest_programs
from agentfense_runtimes.launcher import KilledAtLaunchError, Mount
from agentfense_runtimes.network.proxy import proxy_environment
from agentfense_runtimes.processes import Host, Processes
from agentfense_runtimes.shells import Shells
from agentfense_runtimes.workspace.workspace import SandboxEndedError


class NotEmptyError(Exception):
    """Something in the sandbox cannot be killed for now, as when it waits on a stuck disk."""


class Plan(NamedTuple):
    """Berths of equal plans are alike."""

    runtime: Runtime
    image: str
    image_id: str
    limits: Limits
    linked_folders: frozenset[str]
    watch: Watch
    has_proxy: bool


class Berth:
    def __init__(self, host: Host, plan: Plan, sandbox_id: str = "") -> None:
        self.host, self.plan, limits = host, plan, plan.limits
        self.name = f"{sandbox_id or 'warm'}-{secrets.token_hex(6)}"  # Its last may not be freed yet.
        self.starting = threading.RLock()
        self._ended = False
        with ExitStack() as resources:
            self.enclosure = plan.runtime.open(Request(sandbox_id, plan.image, plan.image_id, limits))
            resources.callback(self.enclosure.close)
            self.cgroup = self.enclosure.parent_cgroup.child(self.name).create()
            resources.callback(self.cgroup.remove)
            self.cgroup.limit(limits)
            self.cgroup.delegate_controllers()
            self.channels = Channels()
            resources.callback(self.channels.close)
            self._furnish()
            self.guarantees = checked_guarantees(self.enclosure, self.cgroup, limits)
            if plan.has_proxy:
                self.enclosure.environment |= proxy_environment(self.enclosure)
            self.processes = Processes(
                host, self.enclosure, self.cgroup, limits.cpu_quota / CPU_PERIOD_MICROSECONDS, plan.watch
            )
            self.shells = Shells(self.processes, self.channels, limits, self.admitted, host.waiting)
            self.resources = resources.pop_all()

    def has_ended(self) -> bool:
        return self._ended or not self.enclosure.is_alive()

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Keeps it from closing."""
        with self.starting:
            if self.has_ended():
                raise SandboxEndedError
            try:
                yield
            except Exception as error:
                if self.has_ended():
                    raise SandboxEndedError from error
                if isinstance(error, KilledAtLaunchError):
                    raise OutOfMemoryError(
                        "memory", str(self.plan.limits.memory_bytes), exit_code=KILLED
                    ) from error
                raise

    def end(self) -> None:
        self._ended = True
        self.enclosure.kill()

    def close(self, patience: float, let_go: Callable[[], None] = lambda: None) -> None:
        """Frees nothing until the cgroup is seen empty. After NotEmptyError, it can be called again."""
        self.end()
        with self.starting:
            self.shells.close()
            deadline = time.monotonic() + patience
            while survivors := self.cgroup.all_members():
                if time.monotonic() > deadline:
                    raise NotEmptyError(f"{len(survivors)} processes have outlived SIGKILL")
                for group in self.cgroup.children():  # Guests are outside the pid namespace.
                    group.send_signal(signal.SIGKILL)
                time.sleep(0.0005)
            try:
                let_go()
                self.shells.close()
            finally:
                self.host.reaper.free(self._free)

    def _free(self) -> None:
        with self.resources:
            self.processes.wait()

    def _furnish(self) -> None:
        for name in self.plan.linked_folders:
            with suppress(FileExistsError):
                os.symlink(f"{layout.WORKSPACE}/{name}", name, dir_fd=self.enclosure.root)
        # These pages cannot be reclaimed, so a full /dev/shm must leave room for a command to empty it.
        size = self.plan.limits.memory_bytes // 2
        shared = kernel.new_mount(
            "tmpfs", {"mode": "1777", "size": str(size), "nr_inodes": str(size // 16384)}
        )
        try:
            mounts = [Mount(self.channels.mount, layout.CHANNELS), Mount(shared, layout.SHARED_MEMORY)]
            programs = (
                guest_programs(self.enclosure.environment) if self.enclosure.has_trusted_programs else {}
            )
            self.host.launcher.furnish(
                self.enclosure.pidfd,
                self.enclosure.read_only,
                mounts,
                _ipc_settings(self.plan.limits),
                programs,
            )
        finally:
            os.close(shared)


def _ipc_settings(limits: Limits) -> dict[str, str]:
    """System V objects outlive their processes, so they must not be able to fill the sandbox's memory."""
    queues = min(limits.memory_bytes // (16 << 20), 1024)  # One can take 1 MiB.
    semaphores = min(limits.memory_bytes // 4096, 1 << 20)
    return {"shm_rmid_forced": "1", "msgmni": str(queues), "sem": f"32000 {semaphores} 500 256"}
