"""Commands on sandboxes."""

import queue
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from agentfense_client.cli import attach, copying, origins
from agentfense_client.cli.base import Command, Invocation, complete_codebase, complete_sandbox
from agentfense_client.cli.new_sandbox import FOLDER, NewSandbox, destroy, name_value_pairs, sandbox_options
from agentfense_client.cli.review_commands import review
from agentfense_client.sandbox import Sandbox
from agentfense_policies.units import parse_seconds
from agentfense_proto.errors import SandboxError, SandboxNotFoundError


class _RunningCommand(Command):
    """Its own failures get a code that commands rarely use."""

    failure_code = attach.FAILED


def _command_options(function: Any) -> Any:
    for decorator in (
        click.argument("command", nargs=-1, required=True),
        click.option(
            "--timeout", type=parse_seconds, metavar="DURATION", help="Default: the server's longest."
        ),
        click.option("-w", "--workdir", help="Absolute, or relative to /workspace."),
        click.option("-e", "--env", multiple=True, callback=name_value_pairs, metavar="NAME=VALUE"),
    ):
        function = decorator(function)
    return function


def _script(words: tuple[str, ...]) -> str:
    return words[0] if len(words) == 1 else shlex.join(words)


@contextmanager
def _temporary(invocation: Invocation, folder: Path, options: dict[str, Any]) -> Iterator[Sandbox]:
    keep, is_reviewed = options.pop("keep"), options.pop("review")
    sandbox = NewSandbox(**options | {"isolated": options["isolated"] or is_reviewed}).on_folder(
        invocation, folder
    )
    try:
        yield sandbox
        if is_reviewed:
            keep, asked_to_keep = True, keep  # Work that is neither applied nor turned down is not lost.
            keep = not review(invocation, sandbox, folder) or asked_to_keep
    finally:
        if keep:
            click.echo(f"agentfense: kept {sandbox.id}" + " for `agentfense apply`" * is_reviewed, err=True)
        else:
            with suppress(SandboxNotFoundError):  # It has expired.
                destroy(invocation.client, sandbox.id)


_isolated = click.option(
    "--isolated", is_flag=True, help="Keep its changes apart, for diff, commit and apply."
)
_review = click.option(
    "--review", is_flag=True, help="Afterwards, show what changed and ask whether to apply it."
)
_keep = click.option("--keep", is_flag=True, help="Leave the sandbox running afterwards, and print its id.")
_sandbox_ids = click.argument("sandboxes", nargs=-1, required=True, shell_complete=complete_sandbox)


@click.command(cls=_RunningCommand, short_help="Run a command on a copy of a folder.")
@sandbox_options
@_isolated
@_review
@_keep
@click.argument("folder", type=FOLDER)
@_command_options
@click.pass_obj
def run(invocation: Invocation, /, folder: Path, command: tuple[str, ...], **options: Any) -> None:
    """Run COMMAND in a new sandbox on a copy of FOLDER, which itself is changed only through --review.

    Put -- before COMMAND. A single word is a shell script, and several are a program with its arguments.
    """
    how = {name: options.pop(name) for name in ("env", "workdir", "timeout")}
    with _temporary(invocation, folder, options) as sandbox:
        code = attach.run_attached(invocation, sandbox.id, _script(command), **how)
    sys.exit(code)


@click.command("exec", cls=_RunningCommand)
@click.argument("sandbox", shell_complete=complete_sandbox)
@_command_options
@click.pass_obj
def execute(invocation: Invocation, /, sandbox: str, command: tuple[str, ...], **how: Any) -> None:
    """Run a command in a sandbox."""
    sys.exit(attach.run_attached(invocation, sandbox, _script(command), **how))


@click.command(cls=_RunningCommand, short_help="Open a terminal in a sandbox.")
@sandbox_options
@_isolated
@_review
@_keep
@click.argument("target", default=".", shell_complete=complete_sandbox)
@click.pass_obj
def shell(invocation: Invocation, /, target: str, **options: Any) -> None:
    """Open a terminal in the sandbox TARGET, or in a new one on a copy of the folder TARGET."""
    attach.check_terminal()
    command = 'exec "${SHELL:-/bin/sh}" -i'
    if target.startswith("sb_") and not Path(target).is_dir():
        if any(options.values()):
            raise click.UsageError("Rules and limits cannot be changed for a sandbox that exists.")
        sys.exit(attach.run_in_terminal(invocation, target, command))
    with _temporary(invocation, Path(target), options) as sandbox:
        code = attach.run_in_terminal(invocation, sandbox.id, command)
    sys.exit(code)


@click.command(cls=Command, short_help="Start a sandbox, and print its id.")
@sandbox_options
@_isolated
@click.argument("source", shell_complete=complete_codebase)
@click.pass_obj
def create(invocation: Invocation, /, source: str, **options: Any) -> None:
    """Start a sandbox on a copy of the folder SOURCE, or on the codebase SOURCE, and print its id."""
    if source.startswith("cb_") and not Path(source).is_dir():
        sandbox = NewSandbox(**options).on_codebase(invocation, source)
    else:
        sandbox = NewSandbox(**options).on_folder(invocation, Path(source))
    invocation.show(sandbox.info, sandbox.id)


@click.command(cls=Command)
@click.option(
    "--codebase", shell_complete=complete_codebase, metavar="ID", help="Only those on this codebase."
)
@click.pass_obj
def ls(invocation: Invocation, codebase: str | None) -> None:
    """List sandboxes."""
    invocation.show_table(
        invocation.client.list_sandboxes(codebase),
        {
            "SANDBOX": lambda each: each.id,
            "STATUS": lambda each: "quarantined" if each.quarantined else each.status,
            "RUNTIME": lambda each: each.runtime,
            "CODEBASE": lambda each: each.codebase_id,
            "CREATED": lambda each: f"{each.created_at:%Y-%m-%d %H:%M}",
            "FOLDER": lambda each: origins.folder_of(each.codebase_id) or "",
        },
    )


@click.command(cls=Command, short_help="Copy files to or from a sandbox or a codebase.")
@click.option("--delete", is_flag=True, help="Remove from a codebase what the folder does not have.")
@click.argument("source")
@click.argument("destination")
@click.pass_obj
def cp(invocation: Invocation, source: str, destination: str, delete: bool) -> None:
    """Copy a file, or what a folder holds. One side is SANDBOX:PATH or CODEBASE:PATH.

    A sandbox's rules apply to it. A codebase has none, and is sent only what changed.
    """
    copying.copy(invocation, source, destination, delete=delete)


@click.command(cls=Command)
@_sandbox_ids
@click.pass_obj
def start(invocation: Invocation, sandboxes: tuple[str, ...]) -> None:
    """Start stopped sandboxes."""
    invocation.show([invocation.client.start_sandbox(each) for each in sandboxes])


@click.command(cls=Command)
@_sandbox_ids
@click.pass_obj
def stop(invocation: Invocation, sandboxes: tuple[str, ...]) -> None:
    """Stop sandboxes, keeping their files."""
    invocation.show([invocation.client.stop_sandbox(each) for each in sandboxes])


@click.command(cls=Command, short_help="Destroy sandboxes.")
@click.option("--keep-codebase", is_flag=True, help="Keep a codebase that was uploaded for the sandbox.")
@_sandbox_ids
@click.pass_obj
def rm(invocation: Invocation, sandboxes: tuple[str, ...], keep_codebase: bool) -> None:
    """Destroy sandboxes. A copy of a folder that was uploaded for one goes with it, unless others use it."""
    for identifier in sandboxes:
        destroy(invocation.client, identifier, keep_codebase=keep_codebase)
    invocation.show(sandboxes)


@click.command(cls=Command, short_help="Reach a server that runs in a sandbox.")
@click.option("--local-port", type=click.IntRange(0, 65_535), help="Default: PORT. 0 is any free one.")
@click.argument("sandbox", shell_complete=complete_sandbox)
@click.argument("port", type=click.IntRange(1, 65_535))
@click.pass_obj
def forward(invocation: Invocation, sandbox: str, port: int, local_port: int | None) -> None:
    """Carry connections from this machine's loopback to PORT in SANDBOX, until Ctrl-C."""
    failures: queue.SimpleQueue[SandboxError] = queue.SimpleQueue()
    local_port = port if local_port is None else local_port
    with invocation.client.forward(sandbox, port, local_port, on_error=failures.put) as forwarding:
        invocation.show({"address": forwarding.address}, forwarding.address)
        while (error := failures.get()).retryable:
            invocation.show_error(error)
        raise error


COMMANDS = (run, execute, shell, create, ls, cp, forward, start, stop, rm)
