"""The high-level client: one sandbox, and the codebase under it."""

import copy
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import Any, ClassVar, Self

from agentfense_client import types
from agentfense_client.async_client import DEFAULT_ENDPOINT, AsyncSandboxClient
from agentfense_client.codebase_calls import LocalPath
from agentfense_client.commands import DEFAULT_MAX_OUTPUT_BYTES, AsyncBackgroundCommand, Event, Input
from agentfense_client.credentials import Credentials
from agentfense_client.forwarding import Forwarding
from agentfense_client.local_tree import existing_folder
from agentfense_client.messages import Seconds
from agentfense_client.presets import PRESET_VIEW_ONLY, PRESETS, RuleLike, as_rule, get_preset
from agentfense_client.retry import RetryPolicy
from agentfense_client.review_calls import Paths
from agentfense_client.session import AsyncSessionWrapper
from agentfense_client.tree_sender import Progress
from agentfense_client.types import (
    ExecResult,
    PermissionRule,
    ResourceLimits,
    RuntimeType,
    SandboxStatus,
    Transfer,
)
from agentfense_client.utils import generate_codebase_name, generate_owner_id
from agentfense_proto.errors import SandboxError, SandboxNotFoundError, UnknownPresetError


class SandboxFacts:
    """What the server last said. `refresh` asks again."""

    @property
    def info(self) -> types.Sandbox:
        raise NotImplementedError

    @property
    def codebase(self) -> types.Codebase:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def codebase_id(self) -> str:
        return self.codebase.id

    @property
    def status(self) -> SandboxStatus:
        return self.info.status

    @property
    def runtime(self) -> RuntimeType:
        return self.info.runtime

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, status='{self.status}', runtime='{self.runtime}')"


class AsyncSandbox(SandboxFacts):
    _client_class: ClassVar[type[AsyncSandboxClient]] = AsyncSandboxClient

    def __init__(
        self,
        client: AsyncSandboxClient,
        sandbox_info: types.Sandbox,
        codebase: types.Codebase,
        owns_client: bool = False,
        owns_codebase: bool = False,
    ) -> None:
        self._client, self._info, self._codebase = client, sandbox_info, codebase
        self._owns_client, self._owns_codebase = owns_client, owns_codebase
        self._is_destroyed = False
        self._forks: list[Self] = []
        self._applied: dict[str, dict[str, str]] = {}

    @classmethod
    async def from_local(
        cls,
        path: LocalPath,
        preset: str | None = PRESET_VIEW_ONLY,
        permissions: Iterable[RuleLike] | None = None,
        runtime: RuntimeType = RuntimeType.BWRAP,
        image: str | None = None,
        resources: ResourceLimits | None = None,
        endpoint: str = DEFAULT_ENDPOINT,
        secure: bool | Credentials = False,
        owner_id: str | None = None,
        codebase_name: str | None = None,
        ignore_patterns: Iterable[str] | None = None,
        labels: Mapping[str, str] | None = None,
        auto_start: bool = True,
        *,
        expires_in: timedelta | None = None,
        network: str | None = None,
        isolated: bool = False,
        retry: RetryPolicy | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Uploads a folder as a new codebase, which is deleted with the sandbox.

        `permissions` follow the preset's rules. The preset "" has none.
        """
        folder = existing_folder(path)
        async with AsyncExitStack() as undo:
            client = await undo.enter_async_context(cls._client_class(endpoint, secure, retry=retry))
            rules = await rules_of(client, preset, permissions)
            name = codebase_name or generate_codebase_name(os.fspath(folder))
            codebase = await client.create_codebase(name, owner_id or generate_owner_id())
            undo.push_async_callback(_quietly, client.delete_codebase, codebase.id)
            await client.upload_folder(
                codebase.id, folder, ignore_patterns=ignore_patterns, progress=progress
            )
            info = await client.create_sandbox(
                codebase.id,
                rules,
                labels,
                expires_in,
                runtime,
                image,
                resources,
                network=network,
                isolated=isolated,
            )
            return await cls._adopt(client, info, undo, start=auto_start, owns_codebase=True)

    @classmethod
    async def from_codebase(
        cls,
        codebase_id: str,
        preset: str | None = PRESET_VIEW_ONLY,
        permissions: Iterable[RuleLike] | None = None,
        runtime: RuntimeType = RuntimeType.BWRAP,
        image: str | None = None,
        resources: ResourceLimits | None = None,
        endpoint: str = DEFAULT_ENDPOINT,
        secure: bool | Credentials = False,
        labels: Mapping[str, str] | None = None,
        auto_start: bool = True,
        *,
        expires_in: timedelta | None = None,
        network: str | None = None,
        isolated: bool = False,
        retry: RetryPolicy | None = None,
    ) -> Self:
        async with AsyncExitStack() as undo:
            client = await undo.enter_async_context(cls._client_class(endpoint, secure, retry=retry))
            rules = await rules_of(client, preset, permissions)
            info = await client.create_sandbox(
                codebase_id,
                rules,
                labels,
                expires_in,
                runtime,
                image,
                resources,
                network=network,
                isolated=isolated,
            )
            return await cls._adopt(client, info, undo, start=auto_start, owns_codebase=False)

    @classmethod
    async def connect(
        cls,
        sandbox_id: str,
        endpoint: str = DEFAULT_ENDPOINT,
        secure: bool | Credentials = False,
        *,
        retry: RetryPolicy | None = None,
    ) -> Self:
        async with AsyncExitStack() as undo:
            client = await undo.enter_async_context(cls._client_class(endpoint, secure, retry=retry))
            info = await client.get_sandbox(sandbox_id)
            sandbox = cls(client, info, await client.get_codebase(info.codebase_id), owns_client=True)
            undo.pop_all()
        return sandbox

    @classmethod
    async def _adopt(
        cls,
        client: AsyncSandboxClient,
        info: types.Sandbox,
        undo: AsyncExitStack,
        *,
        start: bool,
        owns_codebase: bool,
    ) -> Self:
        undo.push_async_callback(_quietly, client.destroy_sandbox, info.id)
        sandbox = cls(client, info, await client.get_codebase(info.codebase_id), True, owns_codebase)
        if start:
            await sandbox.start()
        undo.pop_all()
        return sandbox

    @property
    def info(self) -> types.Sandbox:
        return self._info

    @property
    def codebase(self) -> types.Codebase:
        return self._codebase

    @property
    def client(self) -> AsyncSandboxClient:
        """For the owner's calls on the codebase, to which the sandbox's rules do not apply."""
        return self._client

    async def start(self) -> Self:
        self._info = await self._client.start_sandbox(self.id)
        return self

    async def stop(self) -> Self:
        self._info = await self._client.stop_sandbox(self.id)
        return self

    async def refresh(self) -> Self:
        self._info = await self._client.get_sandbox(self.id)
        return self

    async def destroy(self, delete_codebase: bool | None = None) -> None:
        """By default, the codebase goes too if `from_local` made it, and with it the forks that this object made."""
        if self._is_destroyed:
            return
        delete = self._owns_codebase if delete_codebase is None else delete_codebase
        try:
            if delete:
                await self._destroy_forks()
            # Work that nobody could read any more need not be copied into the codebase first.
            discard = delete and len(await self._client.list_sandboxes(self.codebase_id)) == 1
            with suppress(SandboxNotFoundError):  # It has expired, or another client destroyed it.
                await self._client.destroy_sandbox(self.id, discard_changes=discard)
            if delete:
                await self._client.delete_codebase(self.codebase_id)
            self._is_destroyed = True
        finally:
            if self._owns_client:
                await self._client.close()

    async def _destroy_forks(self) -> None:
        for fork in self._forks:
            await fork._destroy_forks()
            await fork.destroy()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()

    async def run(
        self,
        command: str,
        timeout: Seconds = 60,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        raise_on_error: bool = False,
        *,
        stdin: Input | None = None,
        max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES,
        grant: str | None = None,
    ) -> ExecResult:
        result = await self.exec(
            command, stdin, env, workdir, timeout, max_output_bytes=max_output_bytes, grant=grant
        )
        return result.raise_on_error() if raise_on_error else result

    async def exec(
        self,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES,
        grant: str | None = None,
    ) -> ExecResult:
        """`stdin` may also be a file or an iterable, and is then streamed."""
        return await self._client.exec(
            self.id, command, stdin, env, workdir, timeout, max_output_bytes=max_output_bytes, grant=grant
        )

    def exec_stream(
        self,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """The bytes of stdout and stderr, mixed. `stream` tells them apart."""
        return self._client.exec_stream(self.id, command, stdin, env, workdir, timeout)

    def stream(
        self,
        command: str,
        stdin: Input | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        grant: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yields each `Output` as it comes, and last an `ExecResult`. Closing it early kills the command."""
        return self._client.stream(self.id, command, stdin, env, workdir, timeout, grant=grant)

    async def start_command(
        self,
        command: str,
        stdin: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        timeout: Seconds | None = None,
        *,
        grant: str | None = None,
    ) -> AsyncBackgroundCommand:
        """Starts it in the background, and returns a handle to wait for it, read from it or signal it."""
        return await self._client.start_command(self.id, command, stdin, env, workdir, timeout, grant=grant)

    async def grant(
        self,
        command: str,
        *,
        hosts: Iterable[str] = (),
        write: Iterable[str] = (),
        read: Iterable[str] = (),
        ttl: Seconds | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        stdin: str | bytes | None = None,
    ) -> str:
        """A token for `run(command, grant=token)`. It needs the scope `approve`."""
        return await self._client.grant(
            self.id,
            command,
            hosts=hosts,
            write=write,
            read=read,
            ttl=ttl,
            env=env,
            workdir=workdir,
            stdin=stdin,
        )

    async def forward(self, port: int, local_port: int = 0) -> Forwarding:
        """Its `address`, on this machine, leads to `port` in the sandbox until it is closed."""
        return await self._client.forward(self.id, port, local_port)

    async def session(
        self, shell: str = "/bin/sh", env: Mapping[str, str] | None = None
    ) -> AsyncSessionWrapper:
        return await self._client.create_session(self.id, shell, env)

    async def read_file(self, path: str) -> str:
        """This and the other file calls follow the sandbox's rules, and also reach its /tmp and $HOME."""
        return (await self.read_file_bytes(path)).decode()

    async def read_file_bytes(self, path: str) -> bytes:
        return await self._client.read_sandbox_file(self.id, path)

    async def write_file(self, path: str, content: str | bytes, *, mode: int | None = None) -> None:
        await self._client.write_sandbox_file(self.id, path, content, mode=mode)

    async def list_files(self, path: str = "", recursive: bool = False) -> list[str]:
        return [file.path for file in await self._client.list_sandbox_files(self.id, path, recursive)]

    async def download(
        self, path: str, destination: LocalPath, *, progress: Progress | None = None
    ) -> Transfer:
        """Writes what `path` holds into `destination`. A file goes into it if it is a folder, else takes its name."""
        return await self._client.download_from_sandbox(self.id, destination, path, progress=progress)

    async def changes(self, paths: Paths = None) -> list[types.Change]:
        """What an isolated sandbox has changed and not committed."""
        return await self._client.changes(self.id, paths)

    async def diff(self, paths: Paths = None) -> str:
        """A patch for `git apply`. Write it out as UTF-8, with its line ends as they are."""
        return await self._client.diff(self.id, paths)

    async def commit(self, paths: Paths = None) -> list[types.Change]:
        """Puts the changes into the codebase and returns them, or raises ConflictError and puts in none."""
        return await self._client.commit(self.id, paths)

    async def discard(self, paths: Paths = None) -> list[types.Change]:
        return await self._client.discard(self.id, paths)

    async def apply(self, folder: LocalPath, paths: Paths = None) -> Transfer:
        """Writes the changes into a local folder, or raises ConflictError if a file was edited there too."""
        applied = self._applied.setdefault(os.path.realpath(folder), {})
        return await self._client.apply(self.id, folder, paths, applied=applied)

    async def snapshot(self) -> str:
        """Of the workspace, /tmp and $HOME. Returns its id."""
        return await self._client.snapshot(self.id)

    async def list_snapshots(self) -> list[types.Snapshot]:
        return await self._client.list_snapshots(self.id)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        await self._client.delete_snapshot(self.id, snapshot_id)

    async def restore(self, snapshot_id: str) -> None:
        """Ends its processes and sessions. It runs again afterwards if it did before."""
        self._info = await self._client.restore(self.id, snapshot_id)

    async def fork(
        self,
        snapshot: str | None = None,
        preset: str | None = None,
        permissions: Iterable[RuleLike] | None = None,
    ) -> Self:
        """A new isolated sandbox, from a snapshot or from the present state. It never may do more than this one.

        Without a preset, a path that no rule in `permissions` matches keeps its level.
        """
        rules = await rules_of(self._client, preset or "", permissions)
        info = await self._client.fork(self.id, snapshot, rules, is_whole_policy=preset is not None)
        self._forks.append(fork := type(self)(self._client, info, self._codebase))
        fork._applied = copy.deepcopy(self._applied)
        return fork


async def rules_of(
    client: AsyncSandboxClient, preset: str | None, permissions: Iterable[RuleLike] | None
) -> list[PermissionRule]:
    own = [as_rule(rule) for rule in permissions or ()]
    name = PRESET_VIEW_ONLY if preset is None else preset
    if not name or name in PRESETS:
        return (get_preset(name) if name else []) + own
    on_server = await client.list_presets()
    if name not in on_server:
        raise UnknownPresetError(preset=name, examples=sorted({*PRESETS, *on_server}))
    return on_server[name] + own


async def _quietly(clean_up: Callable[[str], Awaitable[Any]], identifier: str) -> None:
    """The failure that led here is the one to report."""
    with suppress(SandboxError):
        await clean_up(identifier)
