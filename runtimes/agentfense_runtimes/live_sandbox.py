"""A running sandbox: its enclosure, its limits, and the commands and sessions in it."""

import os
import posixpath
import secrets
import signal
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from agentfense_proto.errors import InvalidConfigurationError, OutOfMemoryError
from agentfense_runtimes import kernel, layout
from agentfense_runtimes.annex_home import AnnexHome
from agentfense_runtimes.cgroups import CPU_PERIOD_MICROSECONDS, KILL_PATIENCE_SECONDS, Limits
from agentfense_runtimes.channels import Channels
from agentfense_runtimes.command import Command
from agentfense_runtimes.enclosure import Request, Runtime
from agentfense_runtimes.execution import KILLED, Execution, Interruption, Shell
from agentfense_runtimes.guarantees import checked_guarantees
from agentfense_runtimes.launcher import KilledAtLaunchError, Mount
from agentfense_runtimes.network.namespace import connect_inside
from agentfense_runtimes.network.proxy import Egress, Proxy, proxy_environment
from agentfense_runtimes.private_folders import PrivateMounts
from agentfense_runtimes.processes import Hooks, Host, Processes
from agentfense_runtimes.session import Session
from agentfense_runtimes.session_shell import SessionShell
from agentfense_runtimes.shells import Shells
from agentfense_runtimes.workspace.workspace import SandboxEndedError, Workspace


class NotEmptyError(Exception):
    """Something in the sandbox cannot be killed for now, as when it waits on a stuck disk."""


class LiveSandbox:
    def __init__(
        self,
        host: Host,
        runtime: Runtime,
        request: Request,
        private_mounts: PrivateMounts,
        workspace: Workspace,
        hooks: Hooks,
        egress: Egress | None = None,
    ) -> None:
        limits = request.limits
        self._host, self._workspace, self._limits = host, workspace, limits
        self._runtime, self._request, self._hooks = runtime, request, hooks
        self._annexes: set[LiveSandbox] = set()
        self._starting = threading.RLock()
        self._ended = False
        self._executions: set[Execution] = set()
        self._sessions: list[Session] = []
        with ExitStack() as resources:
            self._enclosure = runtime.open(request)
            resources.callback(self._enclosure.close)
            self.cgroup = self._enclosure.parent_cgroup.child(request.sandbox_id).create()
            resources.callback(self.cgroup.remove)
            self.cgroup.limit(limits)
            self.cgroup.delegate_controllers()
            self._channels = Channels()
            resources.callback(self._channels.close)
            self._furnish(private_mounts)
            self.guarantees = checked_guarantees(self._enclosure, self.cgroup, limits) | {
                "path_rules": "view, publish and gate" if host.use_gate else "view and publish"
            }
            cpu_share = limits.cpu_quota / CPU_PERIOD_MICROSECONDS
            self._processes = Processes(host, self._enclosure, self.cgroup, workspace, hooks, cpu_share)
            if egress:
                proxy = Proxy(egress, self._enclosure.pidfd, self._processes.record_refused_socket)
                resources.callback(proxy.close)
                self._enclosure.environment |= proxy_environment(self._enclosure)
                self.guarantees["network"] = f"loopback, and a proxy with the profile {egress.profile.name}"
            self._shells = Shells(self._processes, self._channels, limits, self._admitted)
            self._resources = resources.pop_all()

    def has_ended(self) -> bool:
        return self._ended or not self._enclosure.is_alive()

    def has_processes(self) -> bool:
        return self._processes.count() > self._shells.idle_count()

    def pids(self) -> set[int]:
        return self.cgroup.all_members().union(*(annex.pids() for annex in list(self._annexes)))

    def connect(self, port: int) -> socket.socket:
        with self._admitted():
            sandbox = os.dup(self._enclosure.pidfd)
        try:
            return connect_inside(sandbox, port)
        finally:
            os.close(sandbox)

    def open_annex(self, workspace: Workspace, home: AnnexHome, egress: Egress | None) -> "LiveSandbox":
        """A sandbox that shares no process and no network with this one, and does not outlive it."""
        with self._admitted():
            request = self._request._replace(sandbox_id=f"{self._request.sandbox_id}-{secrets.token_hex(4)}")
            borrow = partial(self._host.launcher.borrow, self._enclosure.pidfd)
            mounts: PrivateMounts = {
                layout.TMP: partial(borrow, layout.TMP),
                layout.HOME: home.mount,
                layout.SANDBOXS_HOME: partial(borrow, layout.HOME),
            }
            annex = LiveSandbox(self._host, self._runtime, request, mounts, workspace, self._hooks, egress)
            self._annexes.add(annex)
            return annex

    def close_annex(self, annex: "LiveSandbox", patience: float = KILL_PATIENCE_SECONDS) -> None:
        if annex in self._annexes:
            annex.close(patience)
            self._annexes.discard(annex)

    def run(self, command: Command) -> Execution:
        with self._admitted(), ExitStack() as afterwards:
            workdir = self._checked_workdir(command.workdir)
            shell = self._shells.for_command(command, workdir, afterwards)
            return self._execute(shell, command.timeout, command.measure, afterwards.pop_all().close)

    def open_session(self, identifier: str, program: str, env: Mapping[str, str]) -> Session:
        with self._admitted():
            found = self._find_shell(program)
            env = {**self._enclosure.environment, **env}
            shell = SessionShell(
                self._processes.spawn, self._host.uid, found, env, self._channels, self._processes.new_cgroup
            )
            session = Session(identifier, shell, self._execute)
            try:
                answers = shell.answers()
            except BaseException:
                session.close()
                raise
            if not answers:
                session.close()
                raise InvalidConfigurationError(
                    f"{program!r} did not answer as a POSIX shell", hint="Use /bin/bash or /bin/sh."
                )
            self._sessions = [other for other in self._sessions if other.closed_at() is None] + [session]
            return session

    def kill_all(self, reason: Interruption) -> None:
        """The sandbox itself goes on."""
        for execution in list(self._executions):
            execution.interrupt(reason)
        self._processes.kill()
        for annex in list(self._annexes):
            annex.kill_all(reason)

    def close(self, patience: float = KILL_PATIENCE_SECONDS) -> None:
        """Frees nothing until the cgroup is seen empty. After NotEmptyError, it can be called again."""
        self._ended = True
        self._enclosure.kill()
        with self._starting:
            for annex in list(self._annexes):
                annex._enclosure.kill()
            for annex in list(self._annexes):
                self.close_annex(annex, patience)
            self._shells.close()
            deadline = time.monotonic() + patience
            while survivors := self.cgroup.all_members():
                if time.monotonic() > deadline:
                    raise NotEmptyError(f"{len(survivors)} processes have outlived SIGKILL")
                self._processes.signal_launched(signal.SIGKILL)  # Guests are outside the pid namespace.
                time.sleep(0.0005)
            with self._resources:
                for session in self._sessions:
                    session.close()
                for execution in list(self._executions):
                    execution.interrupt(Interruption.SANDBOX_ENDED)
                self._shells.close()
                self._processes.wait()

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        with self._starting:
            if self.has_ended():
                raise SandboxEndedError
            try:
                yield
            except Exception as error:
                if self.has_ended():
                    raise SandboxEndedError from error
                if isinstance(error, KilledAtLaunchError):
                    raise OutOfMemoryError(
                        "memory", str(self._limits.memory_bytes), exit_code=KILLED
                    ) from error
                raise

    def _furnish(self, private_mounts: PrivateMounts) -> None:
        for name in layout.linked_folders(self._workspace.policy.write_folders):
            with suppress(FileExistsError):
                os.symlink(f"{layout.WORKSPACE}/{name}", name, dir_fd=self._enclosure.root)
        mounts = [self._workspace.mount(), Mount(self._channels.mount, layout.CHANNELS)]
        with ExitStack() as descriptors:
            for target, new_mount in private_mounts.items():
                if posixpath.dirname(target) == layout.CHANNELS:
                    os.mkdir(posixpath.basename(target), dir_fd=self._channels.mount)
                mounts.append(Mount(new_mount(), target))
                descriptors.callback(os.close, mounts[-1].descriptor)
            # These pages cannot be reclaimed, so a full /dev/shm must leave room for a command to empty it.
            size = self._limits.memory_bytes // 2
            options: dict[str, str | None] = {
                "mode": "1777",
                "size": str(size),
                "nr_inodes": str(size // 16384),
            }
            mounts.append(Mount(kernel.new_mount("tmpfs", options), layout.SHARED_MEMORY))
            descriptors.callback(os.close, mounts[-1].descriptor)
            self._host.launcher.furnish(
                self._enclosure.pidfd, self._enclosure.read_only, mounts, _ipc_settings(self._limits)
            )

    def _execute(
        self, shell: Shell, timeout: float, measure: bool, afterwards: Callable[[], None]
    ) -> Execution:
        def on_end(execution: Execution) -> None:
            afterwards()
            self._executions.discard(execution)

        try:
            execution = Execution(
                shell,
                timeout,
                measure=measure,
                sandbox_cgroup=self.cgroup,
                sandbox_has_ended=self.has_ended,
                on_end=on_end,
            )
        except BaseException:
            shell.kill_leftovers()
            shell.finish()
            afterwards()
            raise
        self._executions.add(execution)
        return execution

    def _checked_workdir(self, workdir: str) -> str:
        if not workdir:
            return layout.WORKSPACE
        path = posixpath.join(layout.WORKSPACE, workdir)
        if not stat.S_ISDIR(self._enclosure.mode_of(path)):
            raise InvalidConfigurationError(
                f"The workdir {workdir!r} is not a folder in the sandbox",
                hint=f"Name a folder that the rules show, absolute or relative to {layout.WORKSPACE}.",
            )
        return path

    def _find_shell(self, program: str) -> str:
        # /bin/sh is what the published SDK sends when its user names none, and they type `source` there.
        if program in ("", "/bin/sh"):
            return self._enclosure.shell
        folders = [layout.WORKSPACE] if "/" in program else self._enclosure.environment["PATH"].split(":")
        for path in (posixpath.join(folder, program) for folder in folders):
            if stat.S_ISREG(self._enclosure.mode_of(path)):
                return path
        raise InvalidConfigurationError(
            f"The shell {program!r} does not exist in the sandbox", hint="Use /bin/bash or /bin/sh."
        )


def _ipc_settings(limits: Limits) -> dict[str, str]:
    """System V objects outlive their processes, so they must not be able to fill the sandbox's memory."""
    queues = min(limits.memory_bytes // (16 << 20), 1024)  # One can take 1 MiB.
    semaphores = min(limits.memory_bytes // 4096, 1 << 20)
    return {"shm_rmid_forced": "1", "msgmni": str(queues), "sem": f"32000 {semaphores} 500 256"}
