"""`agentfense mcp`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from agentfense_client.async_sandbox import AsyncSandbox
from agentfense_client.cli import origins
from agentfense_client.cli.base import Command, Invocation, complete_sandbox
from agentfense_client.cli.new_sandbox import NewSandbox, destroy, sandbox_options
from agentfense_client.credentials import Credentials


@click.command(cls=Command, short_help="Serve a sandbox on a folder to an MCP host.")
@sandbox_options
@click.argument("target", shell_complete=complete_sandbox)
@click.pass_obj
def mcp(invocation: Invocation, /, target: str, **options: Any) -> None:
    """Serve MCP on stdin and stdout, with an isolated sandbox on a copy of the folder TARGET.

    Its changes are kept for `diff` and `apply`. TARGET may also be such a sandbox, to go on with it.
    """
    client, folder, is_new = invocation.client, None, not target.startswith("sb_") or Path(target).is_dir()
    if is_new:
        sandbox_id = NewSandbox(**options, isolated=True).on_folder(invocation, folder := Path(target)).id
    else:
        if any(options.values()):
            raise click.UsageError("Rules and limits cannot be changed for a sandbox that exists.")
        client.changes(target, [])  # Raises unless it is isolated.
        sandbox_id, folder = target, origins.folder_of(client.start_sandbox(target).codebase_id)
    uploaded = client.get_codebase(client.get_sandbox(sandbox_id).codebase_id)
    try:
        # In another thread, since a loop that a signal ends would still wait for its read of stdin.
        ThreadPoolExecutor(1).submit(asyncio.run, _serve(invocation, sandbox_id, folder)).result()
    finally:
        client.stop_sandbox(sandbox_id)
        if is_new and not client.changes(sandbox_id) and client.get_codebase(uploaded.id) == uploaded:
            destroy(client, sandbox_id)
        else:
            click.echo(
                f"agentfense: kept {sandbox_id} for `agentfense diff` and `agentfense apply`", err=True
            )


async def _serve(invocation: Invocation, sandbox_id: str, folder: Path | None) -> None:
    from agentfense_client.mcp_server import mcp_server

    sandbox = await AsyncSandbox.connect(sandbox_id, invocation.endpoint, Credentials.from_environment())
    async with sandbox.client:
        await mcp_server(sandbox, folder).run_stdio_async()
