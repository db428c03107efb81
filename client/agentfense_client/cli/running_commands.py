"""The commands that run something in a sandbox."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from agentfense_client.cli import attach
from agentfense_client.cli.base import Command, Invocation, complete_sandbox
from agentfense_client.cli.new_sandbox import (
    FOLDER,
    NewSandbox,
    destroy,
    isolated_option,
    name_value_pairs,
    sandbox_options,
)
from agentfense_client.cli.review_commands import review
from agentfense_client.sandbox import Sandbox
from agentfense_policies.units import parse_seconds
from agentfense_proto.errors import SandboxNotFoundError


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


_review = click.option(
    "--review", is_flag=True, help="Afterwards, show what changed and ask whether to apply it."
)
_keep = click.option("--keep", is_flag=True, help="Leave the sandbox running afterwards, and print its id.")


@click.command(cls=_RunningCommand, short_help="Run a command on a copy of a folder.")
@sandbox_options
@isolated_option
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
@isolated_option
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


COMMANDS = (run, execute, shell)
