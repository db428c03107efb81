"""A running sandbox: its enclosure, its limits, and the commands and sessions in it."""

import os
import posixpath
import socket
import stat
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes import layout
from agentfense_runtimes.annex_home import AnnexHome
from agentfense_runtimes.berth import Berth, Plan
from agentfense_runtimes.cgroups import KILL_PATIENCE_SECONDS, Limits
from agentfense_runtimes.command import Command
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.execution import Execution, Interruption, Shell
from agentfense_runtimes.gate.calls import Watch
from agentfense_runtimes.launch import Launch
from agentfense_runtimes.launcher import Mount
from agentfense_runtimes.network.namespace import connect_inside
from agentfense_runtimes.network.proxy import Egress, Proxy
from agentfense_runtimes.private_folders import PrivateMounts
from agentfense_runtimes.processes import Hooks, Host
from agentfense_runtimes.session import Session
from agentfense_runtimes.session_shell import SessionShell
from agentfense_runtimes.workspace.workspace import Workspace


def plan_for(
    host: Host,
    runtime: Runtime,
    image: str,
    image_id: str,
    limits: Limits,
    workspace: Workspace,
    hooks: Hooks,
    has_proxy: bool,
) -> Plan:
    links = frozenset(layout.linked_folders(workspace.policy.write_folders))
    return Plan(
        runtime,
        image,
        image_id,
        limits,
        links,
        host.watch_for(workspace, needs_gate=hooks.has_storage_quota),
        has_proxy,
    )


class LiveSandbox:
    def __init__(
        self,
        berth: Berth,
        private_mounts: PrivateMounts,
        workspace: Workspace,
        hooks: Hooks,
        egress: Egress | None = None,
    ) -> None:
        """It takes the berth over, also if it fails."""
        self._berth, self._host, self._hooks = berth, berth.host, hooks
        self._enclosure, self._processes, self._shells = berth.enclosure, berth.processes, berth.shells
        self.cgroup, self.name = berth.cgroup, berth.name
        self.has_ended, self._admitted = berth.has_ended, berth.admitted
        self.pidfd = berth.enclosure.pidfd
        self._annexes: set[LiveSandbox] = set()
        self._executions: set[Execution] = set()
        self._sessions: list[Session] = []
        self.guarantees = berth.guarantees | {
            "path_rules": "view and publish"
            if berth.plan.watch is Watch.NOTHING
            else "view, publish and gate"
        }
        try:
            self._attach(workspace, private_mounts)
            self._processes.occupy(workspace, hooks)
            if egress:
                proxy = Proxy(egress, self.pidfd, self._processes.record_refused_socket)
                berth.resources.callback(proxy.close)
                self.guarantees["network"] = f"loopback, and a proxy with the profile {egress.profile.name}"
        except BaseException:
            self.close()
            raise

    def has_processes(self) -> bool:
        return self._processes.count() > self._shells.idle_count()

    def is_public_file(self, path: str) -> bool:
        with self._admitted():
            mode = self._enclosure.mode_of(path)
        return stat.S_ISREG(mode) and bool(mode & stat.S_IROTH)

    def pids(self) -> set[int]:
        return self.cgroup.all_members().union(*(annex.pids() for annex in list(self._annexes)))

    def cpu_seconds(self) -> float:
        return self.cgroup.cpu_seconds() + sum(annex.cpu_seconds() for annex in list(self._annexes))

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
            borrow = partial(self._host.launcher.borrow, self._enclosure.pidfd)
            mounts: PrivateMounts = {
                layout.TMP: partial(borrow, layout.TMP),
                layout.HOME: home.mount,
                layout.SANDBOXS_HOME: partial(borrow, layout.HOME),
            }
            annex = LiveSandbox(
                Berth(self._host, self._berth.plan, self.name),
                mounts,
                workspace,
                self._hooks,
                egress,
            )
            self._annexes.add(annex)
            return annex

    def close_annex(self, annex: "LiveSandbox", patience: float = KILL_PATIENCE_SECONDS) -> None:
        if annex in self._annexes:
            annex.close(patience)
            self._annexes.discard(annex)

    def run(self, command: Command) -> Execution:
        with self._admitted(), ExitStack() as afterwards:
            workdir = self._checked_workdir(command.workdir)
            refused = self.cgroup.refused_forks() if self.cgroup.unified else 0
            shell = self._shells.for_command(command, workdir, afterwards)
            return self._execute(
                shell,
                command.timeout,
                command.measure,
                afterwards.pop_all().close,
                refused if isinstance(shell, Launch) else None,
            )

    def open_session(self, identifier: str, program: str, env: Mapping[str, str]) -> Session:
        with self._admitted():
            found = self._find_shell(program)
            env = {**self._enclosure.environment, **env}
            # It may still be there when the disk is full.
            shell = SessionShell(
                partial(self._processes.spawn, keep_gate=True),
                self._host.uid,
                found,
                env,
                self._berth.channels,
                self._processes.new_cgroup,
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
        """After NotEmptyError, it can be called again."""
        self._berth.end()
        with self._berth.starting:
            for annex in list(self._annexes):
                annex._berth.end()
            for annex in list(self._annexes):
                self.close_annex(annex, patience)
            self._berth.close(patience, self._let_go)

    def _let_go(self) -> None:
        for session in self._sessions:
            session.close()
        for execution in list(self._executions):
            execution.interrupt(Interruption.SANDBOX_ENDED)

    def _attach(self, workspace: Workspace, private_mounts: PrivateMounts) -> None:
        mounts = [workspace.mount()]
        with ExitStack() as descriptors:
            for target, new_mount in private_mounts.items():
                if posixpath.dirname(target) == layout.CHANNELS:
                    os.mkdir(posixpath.basename(target), dir_fd=self._berth.channels.mount)
                mounts.append(Mount(new_mount(), target))
                descriptors.callback(os.close, mounts[-1].descriptor)
            self._host.launcher.furnish(self.pidfd, [], mounts, {}, {})

    def _execute(
        self,
        shell: Shell,
        timeout: float,
        measure: bool,
        afterwards: Callable[[], None],
        refused_before_launch: int | None = None,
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
                refused_before_launch=refused_before_launch,
            )
        except BaseException:
            with ExitStack() as steps:  # Each, even if the one before fails for want of descriptors.
                for step in (afterwards, shell.finish, shell.kill_leftovers):
                    steps.callback(step)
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
