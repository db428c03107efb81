"""Picks the quickest way to run a command, and keeps shells waiting for the next one."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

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
from agentfense_runtimes.waiting import Waiting

_MAX_IDLE = 8
_HURRY_SECONDS, _COMMANDS_IN_A_BURST = 0.005, 10
_PIDS_FOR_EACH_IDLE = 32


class Shells:
    def __init__(
        self,
        processes: Processes,
        channels: Channels,
        limits: Limits,
        admitted: Callable[[], AbstractContextManager[None]],
        waiting: Waiting,
    ) -> None:
        """`admitted` keeps the sandbox from closing, and surrounds each call of `for_command`."""
        self._processes, self._channels, self._limits, self._admitted = processes, channels, limits, admitted
        self._enclosure = processes.enclosure
        self._idle: dict[Guest | Spare, Watch] = {}
        self._waiting = waiting
        self._last_kept, self._hurried = 0.0, 0
        self._max_idle = min(_MAX_IDLE, limits.pids_limit // _PIDS_FOR_EACH_IDLE)

    def idle_count(self) -> int:
        return len(self._idle)

    def close(self) -> None:
        self._max_idle = 0
        for shell in list(self._idle):
            self._dismiss(shell)

    def prepare(self, wanted: int = 1) -> None:
        """Starts a shell for the next command, unless that many wait."""
        # That command would meet the same failure, and report it.
        with suppress(Exception), self._admitted():
            if len(self._idle) < wanted <= self._max_idle and self._enclosure.shell == BASH:
                watch = self._processes.watch()
                self._idle[shell := self._new_shell(watch)] = watch
                if self._processes.is_occupied:  # A berth in the pool keeps its own.
                    self._waiting.add(shell, partial(self._dismiss, shell))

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
        # If the server dies, input that broke off looks complete. Its gate then lets no more files be changed.
        spawn = partial(self._processes.spawn, keep_gate=command.stdin is not None)
        return Launch(spawn, uid, program, command.stdin, terminal)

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
        watch = self._processes.watch()
        if not self._enclosure.has_trusted_programs:
            threading.Thread(target=self.prepare, name="spare", daemon=True).start()
        elif self._is_in_a_burst():
            threading.Thread(target=self.prepare, args=[2], name="guest", daemon=True).start()
        for shell in list(self._idle):  # The one that has waited longest is the likeliest to be ready.
            if (its_watch := self._take(shell)) is watch and shell.wake():
                shell.process.gate.take_denials()  # Refused connections that had no known owner.
                return shell
            if its_watch:
                shell.dismiss()
        return self._new_shell(watch)

    def _is_in_a_burst(self) -> bool:
        """Commands then come before a lone guest has its next bash ready, so two take turns."""
        is_hurried = (
            len(self._idle) == 1 == self._processes.count()
            and time.monotonic() < self._last_kept + _HURRY_SECONDS
        )
        self._hurried = self._hurried + 1 if is_hurried else 0
        return self._hurried == _COMMANDS_IN_A_BURST

    def _new_shell(self, watch: Watch) -> Guest | Spare:
        spawn, uid, env = self._processes.spawn, self._processes.uid, self._enclosure.environment
        if self._enclosure.has_trusted_programs:
            return Guest(spawn, uid, env, lambda idle: self._keep(idle, watch))
        return Spare(spawn, uid, env)

    def _keep(self, guest: Guest, watch: Watch) -> bool:
        if is_wanted := len(self._idle) < self._max_idle:
            self._idle[guest], self._last_kept = watch, time.monotonic()
            self._waiting.add(guest, partial(self._dismiss, guest))
        return is_wanted

    def _take(self, shell: Guest | Spare) -> Watch | None:
        """None if another thread was first."""
        self._waiting.remove(shell)
        return self._idle.pop(shell, None)

    def _dismiss(self, shell: Guest | Spare) -> None:
        if self._take(shell):
            shell.dismiss()
