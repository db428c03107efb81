"""Commands on what an isolated sandbox has changed."""

import sys
from pathlib import Path

import click

from agentfense_client.async_sandbox import rules_of
from agentfense_client.blocking import finish
from agentfense_client.cli import origins
from agentfense_client.cli.base import Command, Invocation, complete_sandbox, warn_of_skipped
from agentfense_client.cli.keyboard import PLAIN_TEXT, can_ask, confirmed
from agentfense_client.cli.new_sandbox import FOLDER, rules_in
from agentfense_client.patch_text import paths_worth_reviewing, without_binary_data
from agentfense_client.sandbox import Sandbox
from agentfense_client.types import Change
from agentfense_proto.error_text import printable

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

_sandbox = click.argument("sandbox", shell_complete=complete_sandbox)
_paths = click.argument("paths", nargs=-1, callback=lambda _, __, paths: paths or None)


def review(invocation: Invocation, sandbox: Sandbox, folder: Path) -> bool:
    """Shows its changes and asks whether to apply them. Returns False if that is still undecided."""
    paths = paths_worth_reviewing(changes := sandbox.stop().changes(), folder)
    if not paths:
        others = (
            f", but for {len(changes)} ignored paths such as {printable(changes[0].path)}" if changes else ""
        )
        click.echo(f"agentfense: nothing has changed{others}", err=True)
        return True
    if invocation.as_json:
        return False
    _show_patch(sandbox.diff(paths))
    if not can_ask():
        return False
    click.echo(_listed(sandbox.changes(paths)), err=True)
    if confirmed(f"Apply that to {printable(str(folder))}?"):
        _apply(invocation, sandbox.id, folder, None)
    return True


def _show_patch(patch: str) -> None:
    if not sys.stdout.isatty():
        click.echo(patch.encode(), nl=False)
        return
    lines = []
    for line in without_binary_data(patch).split("\n")[:-1]:
        text = "\t".join(
            map(printable, line.split("\t"))
        )  # No byte of a file may hide another from its reader.
        lines.append(click.style(text, _COLOURS.get(line[:1]), bold=line.startswith("diff ") or None))
    click.echo(PLAIN_TEXT + "\n".join(lines))


def _listed(changes: list[Change]) -> str:
    return "\n".join(
        printable(f"{each.kind:8} {f'{each.old_path} -> ' if each.old_path else ''}{each.path}")
        for each in changes
    )


def _apply(invocation: Invocation, sandbox: str, folder: Path, paths: tuple[str, ...] | None) -> None:
    with origins.applied_from(sandbox, folder) as applied:
        transfer = invocation.client.apply(sandbox, folder, paths, applied=applied)
    warn_of_skipped(transfer)
    invocation.show(
        transfer, f"{transfer.files} written and {transfer.removed} removed in {printable(str(folder))}"
    )


@click.command(cls=Command, short_help="Show what an isolated sandbox has changed.")
@click.option("--list", "as_list", is_flag=True, help="Only name the paths.")
@_sandbox
@_paths
@click.pass_obj
def diff(invocation: Invocation, sandbox: str, paths: tuple[str, ...] | None, as_list: bool) -> None:
    """Show what an isolated sandbox has changed. In a pipe or a file, it is a patch for `git apply`."""
    client = invocation.client
    if as_list:
        invocation.show(changes := client.changes(sandbox, paths), _listed(changes))
    elif invocation.as_json:
        invocation.show({"changes": client.changes(sandbox, paths), "patch": client.diff(sandbox, paths)})
    else:
        _show_patch(client.diff(sandbox, paths))


@click.command(cls=Command, short_help="Put its changes into its codebase.")
@_sandbox
@_paths
@click.pass_obj
def commit(invocation: Invocation, sandbox: str, paths: tuple[str, ...] | None) -> None:
    """Put an isolated sandbox's changes into its codebase on the server. For your own folder, use apply."""
    invocation.show(changes := invocation.client.commit(sandbox, paths), _listed(changes))


@click.command(cls=Command, short_help="Throw its changes away.")
@_sandbox
@_paths
@click.pass_obj
def discard(invocation: Invocation, sandbox: str, paths: tuple[str, ...] | None) -> None:
    """Throw an isolated sandbox's changes away."""
    invocation.show(changes := invocation.client.discard(sandbox, paths), _listed(changes))


@click.command(cls=Command, short_help="Write its changes into the folder that it came from.")
@click.option("--to", "folder", type=FOLDER, help="Default: the folder that it came from.")
@_sandbox
@_paths
@click.pass_obj
def apply(invocation: Invocation, sandbox: str, paths: tuple[str, ...] | None, folder: Path | None) -> None:
    """Write an isolated sandbox's changes into a local folder. If a file was edited there too, nothing is written."""
    folder = folder or origins.folder_of(invocation.client.get_sandbox(sandbox).codebase_id)
    if folder is None:
        raise click.UsageError("This user did not make the sandbox from a folder here. Name one with --to.")
    _apply(invocation, sandbox, folder, paths)


@click.command(cls=Command, short_help="Start an isolated copy of a sandbox.")
@click.option("--snapshot", metavar="ID", help="Default: its present state.")
@click.option("--preset", metavar="NAME", help="Allow no more than this preset, too.")
@click.option(
    "--policy", type=click.Path(dir_okay=False, path_type=Path), help="A file of rules that narrow it."
)
@_sandbox
@click.pass_obj
def fork(
    invocation: Invocation, sandbox: str, snapshot: str | None, preset: str | None, policy: Path | None
) -> None:
    """Start an isolated copy of a sandbox, and print its id."""
    rules = finish(rules_of(invocation.client._core, preset or "", rules_in(policy)))
    forked = invocation.client.fork(sandbox, snapshot, rules, is_whole_policy=bool(preset))
    origins.inherit(forked.id, sandbox)
    invocation.show(forked, forked.id)


@click.command(cls=Command, short_help="Save a sandbox's files.")
@click.option("--list", "as_list", is_flag=True, help="List its snapshots instead.")
@click.option("--delete", metavar="ID", help="Delete that one instead.")
@_sandbox
@click.pass_obj
def snapshot(invocation: Invocation, sandbox: str, as_list: bool, delete: str | None) -> None:
    """Save a sandbox's workspace, /tmp and $HOME, and print the snapshot's id."""
    if as_list:
        columns = {
            "SNAPSHOT": lambda each: each.id,
            "CREATED": lambda each: f"{each.created_at:%Y-%m-%d %H:%M}",
        }
        invocation.show_table(invocation.client.list_snapshots(sandbox), columns)
    elif delete is not None:
        invocation.client.delete_snapshot(sandbox, delete)
        invocation.show({"id": delete})
    else:
        invocation.show({"id": (taken := invocation.client.snapshot(sandbox))}, taken)


@click.command(cls=Command)
@_sandbox
@click.argument("snapshot")
@click.pass_obj
def restore(invocation: Invocation, sandbox: str, snapshot: str) -> None:
    """Take an isolated sandbox back to a snapshot."""
    invocation.show(invocation.client.restore(sandbox, snapshot))


COMMANDS = (diff, commit, discard, apply, fork, snapshot, restore)
