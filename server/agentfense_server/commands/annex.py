"""Runs a granted command in a short-lived sandbox of its own, over the files of the one that it was granted to."""

import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from agentfense_policies.grants import Grant, RaisedPolicy
from agentfense_runtimes import layout
from agentfense_runtimes.annex_home import HAND_BACK, AnnexHome
from agentfense_runtimes.berth import NotEmptyError
from agentfense_runtimes.command import Command
from agentfense_runtimes.execution import Execution, Interruption
from agentfense_runtimes.live_sandbox import LiveSandbox
from agentfense_runtimes.workspace.workspace import SandboxEndedError
from agentfense_server.sandboxes.sandbox import Sandbox

_HAND_BACK_SECONDS = 600


@contextmanager
def granted_execution(sandbox: Sandbox, command: Command, spend: Callable[[], Grant]) -> Iterator[Execution]:
    """What it wrote is published as the block ends, and all that it started is gone."""
    sharing = sandbox.space.tree.sharing
    with ExitStack() as parts:
        with sandbox.lock:
            live, profile = sandbox.running(), sandbox.network_profile()
            # One hold of the lock, so that it starts from the very files that were checked.
            with sharing.published():
                grant = spend()
                stored = sandbox.space.workspace.annex(
                    secrets.token_hex(4), RaisedPolicy(sandbox.policy, grant.levels)
                )
                parts.callback(_with_lock, sandbox, lambda: sandbox.space.workspace.close_annex(stored))
                workspace = stored.mount()
                workspace.on_incoming = sandbox.space.make_room_for_others
                parts.enter_context(sharing.command_in(workspace))
                workspace.reopen(grant.levels, sandbox.policy)
            private = sandbox.space.private_folders()
            with private.opened(layout.HOME) as sandboxs_home:
                home = AnnexHome(stored.folder / "home", sandboxs_home, private.uid)
            annex = live.open_annex(
                workspace, home, sandbox.egress(profile and profile.with_granted(grant.hosts))
            )
            workspace.has_processes = annex.has_processes

            def close() -> None:
                with suppress(NotEmptyError):  # It stays with its sandbox, whose stop tries again.
                    live.close_annex(annex)

            parts.callback(_with_lock, sandbox, close)
            execution = parts.enter_context(closing(annex.run(command)))
        try:
            yield execution
        finally:
            execution.interrupt(Interruption.CANCELLED)
            with suppress(SandboxEndedError, FileNotFoundError):
                if home.may_have_news():
                    _hand_back(sandbox, annex)


def _hand_back(sandbox: Sandbox, annex: LiveSandbox) -> None:
    with closing(annex.run(Command(HAND_BACK, _HAND_BACK_SECONDS, workdir=layout.HOME))) as copying:
        said = b"".join(data[-200:] for _, data in deque(copying.output(), 2)).decode(errors="replace")
    if copying.outcome and copying.outcome.exit_code:
        sandbox.audit("grant", status="not all of its $HOME was handed back", reason=said)


def _with_lock(sandbox: Sandbox, step: Callable[[], None]) -> None:
    with sandbox.lock:
        step()
