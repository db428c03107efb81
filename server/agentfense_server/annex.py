"""Runs a granted command in a short-lived sandbox of its own, over the files of the one that it was granted to."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from agentfense_policies.grants import Grant, RaisedPolicy
from agentfense_runtimes.command import Command
from agentfense_runtimes.execution import Execution
from agentfense_runtimes.live_sandbox import NotEmptyError
from agentfense_server.sandbox import Sandbox


@contextmanager
def granted_execution(sandbox: Sandbox, command: Command, spend: Callable[[], Grant]) -> Iterator[Execution]:
    """What it wrote is published as the block ends, and all that it started is gone."""
    sharing = sandbox.codebase.sharing
    with sandbox.command_under_way(), ExitStack() as parts:
        with sandbox.lock:
            live, profile = sandbox.running(), sandbox.network_profile()
            # One hold of the lock, so that it starts from the very files that were checked.
            with sharing.published():
                grant = spend()
                stored = sandbox.workspace.annex(
                    secrets.token_hex(4), RaisedPolicy(sandbox.policy, grant.levels)
                )
                parts.callback(_with_lock, sandbox, lambda: sandbox.workspace.close_annex(stored))
                workspace = stored.mount()
                workspace.on_incoming = sandbox.make_room_for_others
                parts.enter_context(sharing.command_in(workspace))
                workspace.reopen(grant.levels)
            annex = live.open_annex(workspace, sandbox.egress(profile and profile.with_granted(grant.hosts)))
            workspace.has_processes = annex.has_processes

            def close() -> None:
                with suppress(NotEmptyError):  # It stays with its sandbox, whose stop tries again.
                    live.close_annex(annex)

            parts.callback(_with_lock, sandbox, close)
            execution = parts.enter_context(closing(annex.run(command)))
        yield execution


def _with_lock(sandbox: Sandbox, step: Callable[[], None]) -> None:
    with sandbox.lock:
        step()
