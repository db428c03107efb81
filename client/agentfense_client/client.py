"""The synchronous low-level client and its handles. They hold no logic of their own."""

from typing import Self

from agentfense_client.async_client import DEFAULT_ENDPOINT, AsyncSandboxClient
from agentfense_client.blocking import Facade, blocking, blocking_as, iterating, through
from agentfense_client.commands import AsyncBackgroundCommand, AsyncCommand, AsyncInteraction
from agentfense_client.credentials import Credentials
from agentfense_client.retry import RetryPolicy
from agentfense_client.session import AsyncSessionWrapper, SessionFacts
from agentfense_client.transport import BlockingTransport
from agentfense_client.types import Session


class BlockingClientCore(AsyncSandboxClient):
    _transport_class = BlockingTransport


class Interaction(Facade[AsyncInteraction]):
    """A command with streamed input. It starts when `events` is first read, and dies when that is closed."""

    events = iterating(AsyncInteraction.events)
    result = blocking(AsyncInteraction.result)
    signal = blocking(AsyncCommand.signal)
    resize = blocking(AsyncInteraction.resize)

    @property
    def has_started(self) -> bool:
        return self._core.has_started


class BackgroundCommand(Facade[AsyncBackgroundCommand]):
    """It runs on the server whether or not a client is connected."""

    wait = blocking(AsyncBackgroundCommand.wait)
    read_output = blocking(AsyncBackgroundCommand.read_output)
    signal = blocking(AsyncCommand.signal)

    @property
    def id(self) -> str:
        return self._core.id


class SessionWrapper(Facade[AsyncSessionWrapper], SessionFacts):
    """A shell that keeps its folder, variables, functions and jobs from one command to the next."""

    def __init__(self, client: "SandboxClient", session: Session) -> None:
        self._core = AsyncSessionWrapper(client._core, session)

    @property
    def info(self) -> Session:
        return self._core.info

    exec = blocking(AsyncSessionWrapper.exec)
    stream = iterating(AsyncSessionWrapper.stream)
    close = blocking(AsyncSessionWrapper.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SandboxClient(Facade[AsyncSandboxClient]):
    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        secure: bool | Credentials = False,
        *,
        retry: RetryPolicy | None = None,
    ) -> None:
        self._core = BlockingClientCore(endpoint, secure, retry=retry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncSandboxClient.close)
    list_presets = blocking(AsyncSandboxClient.list_presets)
    create_codebase = blocking(AsyncSandboxClient.create_codebase)
    get_codebase = blocking(AsyncSandboxClient.get_codebase)
    list_codebases = blocking(AsyncSandboxClient.list_codebases)
    delete_codebase = blocking(AsyncSandboxClient.delete_codebase)
    upload_file = blocking(AsyncSandboxClient.upload_file)
    download_file = blocking(AsyncSandboxClient.download_file)
    list_files = blocking(AsyncSandboxClient.list_files)
    upload_folder = blocking(AsyncSandboxClient.upload_folder)
    download_folder = blocking(AsyncSandboxClient.download_folder)
    list_kept_versions = blocking(AsyncSandboxClient.list_kept_versions)
    download_kept_version = blocking(AsyncSandboxClient.download_kept_version)
    create_sandbox = blocking(AsyncSandboxClient.create_sandbox)
    get_sandbox = blocking(AsyncSandboxClient.get_sandbox)
    list_sandboxes = blocking(AsyncSandboxClient.list_sandboxes)
    start_sandbox = blocking(AsyncSandboxClient.start_sandbox)
    stop_sandbox = blocking(AsyncSandboxClient.stop_sandbox)
    destroy_sandbox = blocking(AsyncSandboxClient.destroy_sandbox)
    exec = blocking(AsyncSandboxClient.exec)
    get_session = blocking(AsyncSandboxClient.get_session)
    list_sessions = blocking(AsyncSandboxClient.list_sessions)
    destroy_session = blocking(AsyncSandboxClient.destroy_session)
    session_exec = blocking(AsyncSandboxClient.session_exec)
    read_sandbox_file = blocking(AsyncSandboxClient.read_sandbox_file)
    write_sandbox_file = blocking(AsyncSandboxClient.write_sandbox_file)
    list_sandbox_files = blocking(AsyncSandboxClient.list_sandbox_files)
    download_from_sandbox = blocking(AsyncSandboxClient.download_from_sandbox)
    grant = blocking(AsyncSandboxClient.grant)
    forward = blocking(AsyncSandboxClient.forward)
    changes = blocking(AsyncSandboxClient.changes)
    diff = blocking(AsyncSandboxClient.diff)
    commit = blocking(AsyncSandboxClient.commit)
    discard = blocking(AsyncSandboxClient.discard)
    apply = blocking(AsyncSandboxClient.apply)
    snapshot = blocking(AsyncSandboxClient.snapshot)
    list_snapshots = blocking(AsyncSandboxClient.list_snapshots)
    delete_snapshot = blocking(AsyncSandboxClient.delete_snapshot)
    restore = blocking(AsyncSandboxClient.restore)
    fork = blocking(AsyncSandboxClient.fork)
    list_usage = blocking(AsyncSandboxClient.list_usage)
    audit = iterating(AsyncSandboxClient.audit)
    stream = iterating(AsyncSandboxClient.stream)
    exec_stream = iterating(AsyncSandboxClient.exec_stream)
    session_stream = iterating(AsyncSandboxClient.session_stream)
    interact = through(AsyncSandboxClient.interact, Interaction.around)
    start_command = blocking_as(AsyncSandboxClient.start_command, BackgroundCommand.around)
    get_command = through(AsyncSandboxClient.get_command, BackgroundCommand.around)
    create_session = blocking_as(AsyncSandboxClient.create_session, SessionWrapper.around)
    session = create_session
