"""Commands on codebases."""

from pathlib import Path

import click

from agentfense_client.cli import sandbox_commands
from agentfense_client.cli.base import Group, Invocation, complete_codebase, progress_display, warn_of_skipped
from agentfense_client.cli.new_sandbox import FOLDER
from agentfense_client.utils import generate_codebase_name, generate_owner_id, human_readable_size


@click.group(cls=Group)
def codebase() -> None:
    """Work with codebases, as their owner: no path rule applies."""


codebase.add_command(sandbox_commands.cp)


@codebase.command()
@click.option("--name", help="Default: the folder's.")
@click.argument("folder", type=FOLDER)
@click.pass_obj
def create(invocation: Invocation, folder: Path, name: str | None) -> None:
    """Upload a folder, and print the new codebase's id."""
    client = invocation.client
    created = client.create_codebase(name or generate_codebase_name(str(folder)), generate_owner_id())
    try:
        with progress_display("Uploading") as progress:
            warn_of_skipped(client.upload_folder(created.id, folder, progress=progress))
    except BaseException:
        client.delete_codebase(created.id)
        raise
    invocation.show(client.get_codebase(created.id), created.id)


@codebase.command(short_help="List codebases, or the files of one.")
@click.option("-r", "--recursive", is_flag=True)
@click.argument("place", required=False, metavar="[CODEBASE[:PATH]]", shell_complete=complete_codebase)
@click.pass_obj
def ls(invocation: Invocation, place: str | None, recursive: bool) -> None:
    """List codebases, or the files of one."""
    if place is None:
        invocation.show_table(
            invocation.client.list_codebases(),
            {
                "CODEBASE": lambda each: each.id,
                "NAME": lambda each: each.name,
                "FILES": lambda each: each.file_count,
                "SIZE": lambda each: human_readable_size(each.size),
                "UPDATED": lambda each: f"{each.updated_at:%Y-%m-%d %H:%M}",
            },
        )
        return
    identifier, _, path = place.partition(":")
    invocation.show_table(
        invocation.client.list_files(identifier, path, recursive),
        {
            "MODE": lambda each: f"{each.mode:03o}",
            "SIZE": lambda each: each.size,
            "PATH": lambda each: (
                each.path + "/" * each.is_dir + (f" -> {each.symlink_target}" if each.symlink_target else "")
            ),
        },
    )


@codebase.command(short_help="List the versions that were kept aside, or print one.")
@click.argument("codebase_id", metavar="CODEBASE", shell_complete=complete_codebase)
@click.argument("version", type=int, required=False)
@click.pass_obj
def kept(invocation: Invocation, codebase_id: str, version: int | None) -> None:
    """List the versions that lost to an overlapping write or were refused, or print one."""
    if version is not None:
        click.echo(invocation.client.download_kept_version(codebase_id, version), nl=False)
        return
    invocation.show_table(
        invocation.client.list_kept_versions(codebase_id),
        {"VERSION": lambda each: each.id, "PATH": lambda each: each.path, "REASON": lambda each: each.reason},
    )


@codebase.command()
@click.option("--force", is_flag=True, help="Destroy its sandboxes first.")
@click.argument("codebases", nargs=-1, required=True, shell_complete=complete_codebase)
@click.pass_obj
def rm(invocation: Invocation, codebases: tuple[str, ...], force: bool) -> None:
    """Delete codebases."""
    client = invocation.client
    for identifier in codebases:
        client.get_codebase(identifier)  # To the listing below, an empty id would mean every codebase.
        for sandbox in client.list_sandboxes(identifier) if force else ():
            client.destroy_sandbox(sandbox.id, discard_changes=True)
        client.delete_codebase(identifier)
    invocation.show(codebases)
