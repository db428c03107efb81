"""The synchronous high-level client. It holds no logic of its own."""

from collections.abc import Iterable
from typing import Self

from agentfense_client import types
from agentfense_client.async_sandbox import AsyncSandbox, SandboxFacts
from agentfense_client.blocking import Facade, blocking, blocking_as, constructor, finish, iterating
from agentfense_client.client import BackgroundCommand, BlockingClientCore, SandboxClient, SessionWrapper
from agentfense_client.presets import RuleLike


class _BlockingCore(AsyncSandbox):
    _client_class = BlockingClientCore


def _sandbox_class() -> "type[Sandbox]":
    return Sandbox


class Sandbox(Facade[AsyncSandbox], SandboxFacts):
    def __init__(
        self,
        client: SandboxClient,
        sandbox_info: types.Sandbox,
        codebase: types.Codebase,
        owns_client: bool = False,
        owns_codebase: bool = False,
    ) -> None:
        self._core = _BlockingCore(client._core, sandbox_info, codebase, owns_client, owns_codebase)

    from_local = constructor(_BlockingCore.from_local, _sandbox_class)
    from_codebase = constructor(_BlockingCore.from_codebase, _sandbox_class)
    connect = constructor(_BlockingCore.connect, _sandbox_class)

    @property
    def info(self) -> types.Sandbox:
        return self._core.info

    @property
    def codebase(self) -> types.Codebase:
        return self._core.codebase

    @property
    def client(self) -> SandboxClient:
        """For the owner's calls on the codebase, to which the sandbox's rules do not apply."""
        return SandboxClient.around(self._core.client)

    def start(self) -> Self:
        finish(self._core.start())
        return self

    def stop(self) -> Self:
        finish(self._core.stop())
        return self

    def refresh(self) -> Self:
        finish(self._core.refresh())
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    destroy = blocking(AsyncSandbox.destroy)
    run = blocking(AsyncSandbox.run)
    exec = blocking(AsyncSandbox.exec)
    exec_stream = iterating(AsyncSandbox.exec_stream)
    stream = iterating(AsyncSandbox.stream)
    start_command = blocking_as(AsyncSandbox.start_command, BackgroundCommand.around)
    session = blocking_as(AsyncSandbox.session, SessionWrapper.around)
    read_file = blocking(AsyncSandbox.read_file)
    read_file_bytes = blocking(AsyncSandbox.read_file_bytes)
    write_file = blocking(AsyncSandbox.write_file)
    list_files = blocking(AsyncSandbox.list_files)
    download = blocking(AsyncSandbox.download)
    grant = blocking(AsyncSandbox.grant)
    forward = blocking(AsyncSandbox.forward)
    changes = blocking(AsyncSandbox.changes)
    diff = blocking(AsyncSandbox.diff)
    commit = blocking(AsyncSandbox.commit)
    discard = blocking(AsyncSandbox.discard)
    apply = blocking(AsyncSandbox.apply)
    snapshot = blocking(AsyncSandbox.snapshot)
    list_snapshots = blocking(AsyncSandbox.list_snapshots)
    delete_snapshot = blocking(AsyncSandbox.delete_snapshot)
    restore = blocking(AsyncSandbox.restore)

    def fork(
        self,
        snapshot: str | None = None,
        preset: str | None = None,
        permissions: Iterable[RuleLike] | None = None,
    ) -> Self:
        return self.around(finish(self._core.fork(snapshot, preset, permissions)))

    fork.__doc__ = AsyncSandbox.fork.__doc__
