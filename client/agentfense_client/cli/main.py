"""The entry point."""

import os
import signal
import sys

import click

from agentfense_client import __version__
from agentfense_client.cli import review_commands, running_commands, sandbox_commands
from agentfense_client.cli.base import Group, new_invocation
from agentfense_client.cli.codebase_commands import codebase
from agentfense_client.cli.mcp_command import mcp
from agentfense_client.cli.policy_commands import policy
from agentfense_client.cli.watch_commands import audit, top


@click.group(
    cls=Group,
    commands=[
        *running_commands.COMMANDS,
        *sandbox_commands.COMMANDS,
        *review_commands.COMMANDS,
        mcp,
        audit,
        top,
        codebase,
        policy,
    ],
)
@click.version_option(__version__, prog_name="agentfense")
def agentfense() -> None:
    """Run commands on a codebase under least privilege, through an agentfense-server."""


@agentfense.command(short_help="Print the script for shell completion.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for shell completion. In ~/.bashrc: eval "$(agentfense completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(agentfense, {}, "agentfense", "_AGENTFENSE_COMPLETE", f"{shell}_source")


def main() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):  # As an exit, each lets the clean-up run.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # Or a socket would take a closed stream's place.
        continue
    os.close(spare)
    try:
        agentfense(obj=new_invocation(), prog_name="agentfense")
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        # A thread may still wait on stdin, and taking the interpreter apart would cost a tenth of a short run.
        for stream in (sys.stdout, sys.stderr):
            if stream is not None:
                stream.flush()
        os._exit(end.code)
