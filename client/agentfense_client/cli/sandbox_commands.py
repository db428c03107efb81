"""Commands on sandboxes that last."""

import queue
from pathlib import Path
from typing import Any

import click

from agentfense_client.cli import copying, origins
from agentfense_client.cli.base import Command, Invocation, complete_codebase, complete_sandbox
from agentfense_client.cli.new_sandbox import (
    NewSandbox,
    destroy,
    isolated_option,
    sandbox_options,
)
from agentfense_proto.errors import SandboxError

_sandbox_ids = click.argument("sandboxes", nargs=-1, required=True, shell_complete=complete_sandbox)


@click.command(cls=Command, short_help="Start a sandbox, and print its id.")
@sandbox_options
@isolated_option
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


COMMANDS = (create, ls, cp, forward, start, stop, rm)
