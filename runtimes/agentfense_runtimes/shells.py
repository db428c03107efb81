"""Picks the quickest way to run a command, and keeps shells waiting for the next one."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

from agentfense_runtimes.cgroups import Limits
from agentfense_runtimes.channels import Channels
from agentfense_runtimes.command import MAX_ARGUMENT_BYTES, Command
from agentfense_runtimes.enclosure import BASH
from agentfense_runtimes.execution import Shell
from agentfense_runtimes.gate.calls import Watch
from agentfense_runtimes.guest import MAX_SCRIPT_BYTES, Guest, guest_script
from agentfense_runtimes.launch import Launch
from agentfense_runtimes.launcher import Program
from agentfense_runtimes.processes import Processes
from agentfense_runtimes.spare import Spare
from agentfense_runtimes.terminal import Terminal

_MAX_IDLE = 8
_PIDS_FOR_EACH_IDLE = 32


class Shells:
    def __init__(
        self,
        processes: Processes,
        channels: Channels,
        limits: Limits,
        admitted: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`admitted` keeps the sandbox from closing, and surrounds each call of `for_command`."""
        self._processes, self._channels, self._limits, self._admitted = processes, channels, limits, admitted
        self._enclosure = processes.enclosure
        self._idle: list[tuple[Guest | Spare, Watch]] = []
        self._max_idle = min(_MAX_IDLE, limits.pids_limit // _PIDS_FOR_EACH_IDLE)

    def idle_count(self) -> int:
        return len(self._idle)

    def close(self) -> None:
        self._max_idle = 0
        while self._idle:
            self._idle.pop()[0].dismiss()

    def for_command(self, command: Command, workdir: str, afterwards: ExitStack) -> Shell:
        shell = self._enclosure.shell

        def at_most(size: int, script: str) -> str:
            if len(encoded := script.encode()) <= size:
                return script
            path = self._channels.new_path()
            afterwards.callback(self._channels.remove, path)
            self._channels.write(path, encoded)
            return f'eval -- "$(<{path})"' if shell == BASH else f". {path}"

        text = at_most(MAX_ARGUMENT_BYTES, command.text)
        if self._can_wait_for(command):
            script = at_most(MAX_SCRIPT_BYTES, guest_script(text, command.env, workdir))
            waiting = self._waiting_shell()
            waiting.script = script.encode()
            return waiting
        env = {**self._enclosure.environment, **command.env}
        program = Program([shell, "-c", "--", text, os.path.basename(shell)], env, workdir, [])
        size, uid = command.terminal_size, self._processes.uid
        terminal = Terminal(self._enclosure.root, uid, *size) if size else None
        return Launch(self._processes.spawn, uid, program, command.stdin, terminal)

    def _can_wait_for(self, command: Command) -> bool:
        if command.stdin is not None or command.takes_signals or command.terminal_size:
            return False
        if self._enclosure.shell != BASH or (command.env and not self._enclosure.has_trusted_programs):
            return False  # An image need not have `env`.
        # A launch needs no fork inside the sandbox, so it works even when background jobs hold every pid.
        return self._max_idle > 0 and (
            self._processes.count() <= len(self._idle)
            or self._processes.cgroup.task_count() + 2 < self._limits.pids_limit
        )

    def _waiting_shell(self) -> Guest | Spare:
        processes, watch = self._processes, self._processes.watch()
        if not self._enclosure.has_trusted_programs:
            threading.Thread(target=self._prepare_spare, name="spare", daemon=True).start()
        while self._idle:
            waiting, its_watch = self._idle.pop()
            if its_watch is watch and waiting.wake():
                waiting.process.gate.take_denials()  # Refused connections that had no known owner.
                return waiting
            waiting.dismiss()
        if not self._enclosure.has_trusted_programs:
            return Spare(processes.spawn, processes.uid, self._enclosure.environment)
        return Guest(
            processes.spawn, processes.uid, self._enclosure.environment, lambda idle: self._keep(idle, watch)
        )

    def _prepare_spare(self) -> None:
        with (
            suppress(Exception),
            self._admitted(),
        ):  # The next command would meet the same failure, and report it.
            if not self._idle:
                processes = self._processes
                watch = processes.watch()
                self._idle.append((Spare(processes.spawn, processes.uid, self._enclosure.environment), watch))

    def _keep(self, guest: Guest, watch: Watch) -> bool:
        if is_wanted := len(self._idle) < self._max_idle:
            self._idle.append((guest, watch))
        return is_wanted
