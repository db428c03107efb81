"""A running sandbox: its enclosure, its limits, and the commands and sessions in it."""

import itertools
import os
import posixpath
import stat
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentfense_proto.errors import InvalidConfigurationError, OutOfMemoryError
from agentfense_runtimes import kernel, layout, syscall_filter
from agentfense_runtimes.cgroups import Cgroup, Limits
from agentfense_runtimes.channels import Channels
from agentfense_runtimes.command import MAX_ARGUMENT_BYTES, Command
from agentfense_runtimes.confined import Confined
from agentfense_runtimes.enclosure import BASH, Request, Runtime
from agentfense_runtimes.execution import KILLED, Execution, Interruption, Shell
from agentfense_runtimes.gate.calls import Watch
from agentfense_runtimes.gate.judge import Judge
from agentfense_runtimes.guest import MAX_SCRIPT_BYTES, Guest, guest_script
from agentfense_runtimes.launch import Launch
from agentfense_runtimes.launcher import KilledAtLaunchError, Launcher, Mount, Program
from agentfense_runtimes.private_folders import private_folders
from agentfense_runtimes.session import Session
from agentfense_runtimes.session_shell import SessionShell
from agentfense_runtimes.terminal import Terminal
from agentfense_runtimes.workspace.workspace import SandboxEndedError, Workspace

_MAX_IDLE_GUESTS = 8
_PIDS_FOR_EACH_IDLE_GUEST = 32


@dataclass(frozen=True)
class Host:
    """What all sandboxes share."""

    launcher: Launcher
    uid: int
    use_gate: bool


class LiveSandbox:
    def __init__(
        self, host: Host, runtime: Runtime, request: Request, folder: Path, workspace: Workspace
    ) -> None:
        """`folder` keeps /tmp and $HOME from one start to the next."""
        limits = request.limits
        self._host, self._workspace, self._limits = host, workspace, limits
        self._starting = threading.RLock()
        self._ended = False
        self._group_numbers = itertools.count()
        self._processes: set[Confined] = set()
        self._executions: set[Execution] = set()
        self._sessions: list[Session] = []
        self._idle: list[tuple[Guest, Watch]] = []
        self._max_idle = min(_MAX_IDLE_GUESTS, limits.pids_limit // _PIDS_FOR_EACH_IDLE_GUEST)
        with ExitStack() as resources:
            self._enclosure = runtime.open(request)
            resources.callback(self._enclosure.close)
            self._cgroup = self._enclosure.parent_cgroup.child(request.sandbox_id).create()
            resources.callback(self._cgroup.remove)
            self._cgroup.limit(limits)
            self._cgroup.delegate_controllers()
            self._channels = Channels()
            resources.callback(self._channels.close)
            self._furnish(folder)
            self._judge = Judge(workspace.policy, self._enclosure.root)
            self._resources = resources.pop_all()

    def has_ended(self) -> bool:
        return self._ended or not self._enclosure.is_alive()

    def has_processes(self) -> bool:
        return len(self._processes) > len(self._idle)

    def run(self, command: Command) -> Execution:
        with self._admitted(), ExitStack() as afterwards:
            workdir = self._checked_workdir(command.workdir)
            shell = self._shell_for(command, workdir, afterwards)
            return self._execute(shell, command.timeout, command.measure, afterwards.pop_all().close)

    def open_session(self, identifier: str, program: str, env: Mapping[str, str]) -> Session:
        with self._admitted():
            found = self._find_shell(program)
            env = {**self._enclosure.environment, **env}
            shell = SessionShell(self._spawn, self._host.uid, found, env, self._channels, self._new_cgroup)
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

    def close(self) -> None:
        """Returns once every process is gone."""
        self._ended = True
        self._enclosure.kill()
        with self._starting, self._resources:
            for session in self._sessions:
                session.close()
            for execution in list(self._executions):
                execution.interrupt(Interruption.SANDBOX_ENDED)
            while self._idle:
                self._idle.pop()[0].dismiss()
            for process in list(self._processes):
                process.thread.join()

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

    def _furnish(self, folder: Path) -> None:
        mounts = [self._workspace.mount(), Mount(self._channels.mount, layout.CHANNELS)]
        with ExitStack() as descriptors:
            for target, private in private_folders(folder, self._host.uid).items():
                mounts.append(Mount(kernel.clone_mount(str(private)), target))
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
            self._host.launcher.furnish(self._enclosure.pidfd, mounts, _ipc_settings(self._limits))
        for name in layout.linked_folders(self._workspace.policy.write_folders):
            with suppress(FileExistsError):
                os.symlink(f"{layout.WORKSPACE}/{name}", name, dir_fd=self._enclosure.root)

    def _shell_for(self, command: Command, workdir: str, afterwards: ExitStack) -> Shell:
        shell = self._enclosure.shell

        def at_most(size: int, script: str) -> str:
            if len(encoded := script.encode()) <= size:
                return script
            path = self._channels.new_path()
            afterwards.callback(self._channels.remove, path)
            self._channels.write(path, encoded)
            return f'eval -- "$(<{path})"' if shell == BASH else f". {path}"

        text = at_most(MAX_ARGUMENT_BYTES, command.text)
        is_plain = command.stdin is None and not command.takes_signals and not command.terminal_size
        if is_plain and shell == BASH and self._enclosure.has_trusted_programs and self._has_room_for_guest():
            script = at_most(MAX_SCRIPT_BYTES, guest_script(text, command.env, workdir))
            guest = self._guest()
            guest.script = script.encode()
            return guest
        env = {**self._enclosure.environment, **command.env}
        program = Program([shell, "-c", "--", text, os.path.basename(shell)], env, workdir, [])
        size = command.terminal_size
        terminal = Terminal(self._enclosure.root, self._host.uid, *size) if size else None
        return Launch(self._spawn, self._host.uid, program, command.stdin, terminal)

    def _has_room_for_guest(self) -> bool:
        """A launch needs no fork inside the sandbox, so it works even when background jobs hold every pid."""
        return self._max_idle > 0 and (
            not self.has_processes() or self._cgroup.task_count() + 2 < self._limits.pids_limit
        )

    def _guest(self) -> Guest:
        watch = self._watch()
        while self._idle:
            guest, its_watch = self._idle.pop()
            if its_watch is watch and guest.wake():
                return guest
            guest.dismiss()

        def keep(idle: Guest) -> bool:
            if wanted := not self._ended and len(self._idle) < self._max_idle:
                self._idle.append((idle, watch))
            return wanted

        return Guest(self._spawn, self._host.uid, self._enclosure.environment, keep)

    def _watch(self) -> Watch:
        if not self._host.use_gate:
            return Watch.NOTHING
        return Watch.CHANGES_AND_READS if self._workspace.has_view_files else Watch.CHANGES

    def _new_cgroup(self) -> Cgroup:
        return self._cgroup.child(str(next(self._group_numbers))).create()

    def _spawn(self, program: Program) -> Confined:
        with ExitStack() as undo:
            cgroup = self._new_cgroup()
            undo.callback(cgroup.remove)
            launched = self._host.launcher.spawn(
                self._enclosure.pidfd,
                program,
                uid=self._host.uid,
                cgroup_files=cgroup.entry_files() + self._enclosure.other_cgroup_files,
                security_label=self._enclosure.security_label,
                syscall_filter=syscall_filter.program(self._watch()),
            )
            process = Confined(launched, cgroup, self._judge, self._processes.discard)
            undo.pop_all()
        self._processes.add(process)
        process.thread.start()
        return process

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
                sandbox_cgroup=self._cgroup,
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
