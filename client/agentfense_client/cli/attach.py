"""Joins this process's input, output, signals and terminal to a command in a sandbox."""

import os
import queue
import select
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import click

from agentfense_client.cli.base import Invocation
from agentfense_client.cli.keyboard import PLAIN_TEXT, OwnInput, can_ask, confirmed
from agentfense_client.client import Interaction
from agentfense_client.commands import Event
from agentfense_client.types import ExecResult
from agentfense_proto.error_text import printable
from agentfense_proto.errors import (
    CommandTimeoutError,
    GrantRequiredError,
    SandboxError,
    TerminalUnavailableError,
)

FAILED, TIMED_OUT, BROKEN_PIPE = 125, 124, 141
_PRESSES_TO_KILL = 3
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


def run_attached(invocation: Invocation, sandbox_id: str, command: str, **options: Any) -> int:
    """Returns the exit code for this process."""
    client, grant = invocation.client, None
    needed: dict[str, Any] = {"hosts": [], "write": [], "read": []}
    while True:
        try:
            with closing(OwnInput()) as stdin:
                interaction = client.interact(
                    sandbox_id, command, b"" if grant else stdin, grant=grant, **options
                )
                with _forwarding(interaction, has_terminal=False):
                    result = (
                        interaction.result() if invocation.as_json else _show_output(interaction.events())
                    )
        except BrokenPipeError:
            return BROKEN_PIPE
        except SandboxError as error:
            if (
                isinstance(error, GrantRequiredError)
                and not invocation.as_json
                and _is_approved(error, needed)
            ):
                bound = {name: options[name] for name in ("env", "workdir")}
                grant = client.grant(sandbox_id, command, **needed, **bound)
                continue
            invocation.show_error(error, output_was_shown=True)
            if isinstance(error, CommandTimeoutError):
                return TIMED_OUT
            return (error.result and error.result.exit_code) or FAILED
        invocation.show(result)
        return result.exit_code


def _is_approved(error: GrantRequiredError, needed: dict[str, list[str]]) -> bool:
    """Adds to `needed`, since a command may get further each time."""
    new = {
        name: [item for item in getattr(error, name) if item not in items] for name, items in needed.items()
    }
    if not (can_ask() and any(new.values())):
        return False
    click.echo(f"{PLAIN_TEXT}agentfense: the command needs a grant to", err=True)
    for name, verb in (("hosts", "connect to"), ("write", "write"), ("read", "read")):
        needed[name] += new[name]
        for item in needed[name]:
            click.echo(f"  {verb} {printable(item)}", err=True)
    return confirmed("Run it again with that, once?")


def check_terminal() -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise TerminalUnavailableError(
            "A shell needs a terminal, and stdin or stdout is none",
            hint="To run a command from a script or a pipe, use exec or run.",
            examples=["agentfense exec SANDBOX -- make test"],
        )


def run_in_terminal(invocation: Invocation, sandbox_id: str, command: str) -> int:
    env = {"TERM": os.environ.get("TERM", "xterm")}
    interaction = invocation.client.interact(sandbox_id, command, OwnInput(), env, terminal_size=_size())
    with _raw_terminal(), _forwarding(interaction, has_terminal=True):
        return _show_output(interaction.events()).exit_code


def _show_output(events: Iterator[Event]) -> ExecResult:
    for event in events:
        if isinstance(event, ExecResult):
            return event
        descriptor, rest = 1 if event.stream == "stdout" else 2, memoryview(event.data)
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
    raise SandboxError("The server ended the command's stream without a result")


def _size() -> tuple[int, int]:
    columns, rows = shutil.get_terminal_size() if sys.platform == "win32" else os.get_terminal_size(1)
    return rows, columns


@contextmanager
def _forwarding(interaction: Interaction, *, has_terminal: bool) -> Iterator[None]:
    """A handler may interrupt gRPC's own code, so it only leaves the work for another thread."""
    work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
    received = []

    def on_signal(number: int, _: object) -> None:
        if not interaction.has_started:
            raise SystemExit(128 + number)
        received.append(number)
        # A command that ignores them must not hold the user's terminal for good.
        sent: int | str = (
            "SIGKILL" if len(received) >= _PRESSES_TO_KILL else "SIGHUP" if has_terminal else number
        )
        work.put(lambda: interaction.signal(sent))

    def do_work() -> None:
        while task := work.get():
            with suppress(SandboxError):  # The command has just ended.
                task()

    handlers: dict[str, Callable[[int, object], None]] = dict.fromkeys(_FORWARDED, on_signal)
    if has_terminal:
        handlers["SIGWINCH"] = lambda *_: work.put(lambda: interaction.resize(*_size()))
    threading.Thread(target=do_work, daemon=True).start()
    with ExitStack() as restore:
        restore.callback(work.put, None)
        for name, handler in handlers.items():
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def _raw_terminal() -> Iterator[None]:
    if sys.platform == "win32":
        raise TerminalUnavailableError("A shell needs a POSIX terminal", hint="On Windows, run it from WSL.")
    import termios
    import tty

    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may be gone.
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
