"""One sandbox through its life: pending, running, stopped, and gone."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from agentfense_policies.policy import Policy
from agentfense_proto import common_pb2, sandbox_pb2
from agentfense_proto.errors import SandboxError, SandboxNotFoundError, SandboxNotRunningError
from agentfense_runtimes.cgroups import Limits
from agentfense_runtimes.enclosure import Request, Runtime
from agentfense_runtimes.execution import Execution
from agentfense_runtimes.live_sandbox import LiveSandbox
from agentfense_runtimes.private_folders import private_folders
from agentfense_runtimes.processes import Host
from agentfense_runtimes.session import Session
from agentfense_runtimes.workspace.workspace import SandboxEndedError, Workspace
from agentfense_server.codebase import Codebase
from agentfense_server.named_commands import NamedCommands
from agentfense_server.sandbox_files import SandboxFiles
from agentfense_server.stored_workspace import Storage, StoredWorkspace

log = logging.getLogger(__name__)

RUNNING, STOPPED, ERROR = (
    common_pb2.SANDBOX_STATUS_RUNNING,
    common_pb2.SANDBOX_STATUS_STOPPED,
    common_pb2.SANDBOX_STATUS_ERROR,
)


@dataclass(frozen=True)
class OpenedSession:
    session: Session
    sandbox: "Sandbox"
    shell: str
    created_ns: int


class Sandbox:
    def __init__(
        self,
        host: Host,
        runtime: Runtime,
        storage: Storage,
        number: int,
        record: sandbox_pb2.Sandbox,
        codebase: Codebase,
        policy: Policy,
        view: str = "",
    ) -> None:
        self.id, self.number, self.codebase = record.id, number, codebase
        self.labels: Mapping[str, str] = dict(record.labels)
        self.limits = Limits(*(getattr(record.resources, name) for name in Limits._fields))
        self.workspace = StoredWorkspace(storage, record.id, codebase, policy, view)
        self.commands = NamedCommands()
        self.opening_session = threading.Lock()
        self._host, self._storage, self._policy = host, storage, policy
        self._runtime = runtime
        self._files: SandboxFiles | None = None
        self._record = record
        """Replaced and never changed, so it can be read without the lock."""
        self._expires_ns = record.expires_at.ToNanoseconds() if record.HasField("expires_at") else None
        self._folder = storage.sandboxes_folder / record.id
        self._lock = threading.RLock()
        self._running: tuple[LiveSandbox, Workspace] | None = None
        self._is_destroyed = False

    def is_gone(self) -> bool:
        return self._is_destroyed or (self._expires_ns is not None and time.time_ns() >= self._expires_ns)

    def record(self) -> sandbox_pb2.Sandbox:
        if (running := self._running) and running[0].has_ended():
            with self._lock:
                if self._running is running:
                    log.error("%s: its first process or its container was ended from outside", self.id)
                    self._halt(ERROR)
        return self._record

    def start(self) -> sandbox_pb2.Sandbox:
        try:
            if self.record().status != RUNNING:
                self._runtime.prepare(self._record.image)
            with self._lock:
                self._check_exists()
                if self.record().status != RUNNING:
                    self._run()
                return self._record
        except Exception:
            with self._lock:
                if not self._is_destroyed and self._record.status != RUNNING:
                    self._halt(ERROR)
            raise

    def _run(self) -> None:
        workspace = self.workspace.mount()
        request = Request(self.id, self._record.image, self.limits)
        live = LiveSandbox(self._host, self._runtime, request, self._folder, workspace)
        workspace.has_processes = live.has_processes
        self._running = (live, workspace)
        self._save(RUNNING)

    def stop(self) -> sandbox_pb2.Sandbox:
        with self._lock:
            if not self._is_destroyed:
                self._halt(self._status_at_rest())
            return self._record

    def destroy(self, *, discard_changes: bool = False) -> None:
        with self._lock:
            if self._is_destroyed:
                return
            self._halt(self._status_at_rest(), discard_changes=discard_changes)
            self._storage.database.write("DELETE FROM sandboxes WHERE id = ?", self.id)
            self._is_destroyed = True
            self._storage.trash.discard(self._folder)

    @contextmanager
    def execution(self, begin: Callable[[LiveSandbox], Execution]) -> Iterator[Execution]:
        """Leaving the block kills the command if it still runs."""
        with self._entered() as live, closing(begin(live)) as execution:
            yield execution

    def open_session(self, identifier: str, shell: str, env: Mapping[str, str]) -> OpenedSession:
        with self._entered() as live:
            session = live.open_session(identifier, shell, env)
        return OpenedSession(session, self, shell or "/bin/sh", time.time_ns())

    def files(self) -> SandboxFiles:
        if self._files is None:
            with self._lock:
                self._check_exists()
                private = private_folders(self._folder, self._host.uid)
                self._files = SandboxFiles(self.codebase, self._policy, private, self._host.uid)
        return self._files

    def why_not_running(self) -> SandboxError:
        with self._lock:  # Lets a stop or destroy that is under way finish.
            if self.is_gone():
                return SandboxNotFoundError(sandbox_id=self.id)
            status = self.record().status
        name = common_pb2.SandboxStatus.Name(STOPPED if status == RUNNING else status)
        return SandboxNotRunningError(sandbox_id=self.id, current_status=name.rpartition("_")[2].lower())

    @contextmanager
    def _entered(self) -> Iterator[LiveSandbox]:
        running = self._running
        if running is None:
            raise self.why_not_running()
        live, workspace = running
        try:
            with self.codebase.sharing.command_in(workspace):
                yield live
        except SandboxEndedError:
            raise self.why_not_running() from None

    def _check_exists(self) -> None:
        if self.is_gone():
            raise SandboxNotFoundError(sandbox_id=self.id)

    def _status_at_rest(self) -> common_pb2.SandboxStatus:
        return STOPPED if self._record.status == RUNNING else self._record.status

    def _halt(self, status: common_pb2.SandboxStatus, *, discard_changes: bool = False) -> None:
        running, self._running = self._running, None
        try:
            if running is not None:
                running[0].close()
        finally:
            if status != self._record.status:
                self._save(status)
        self.workspace.unmount(discard_changes=discard_changes)

    def _save(self, status: common_pb2.SandboxStatus) -> None:
        record = sandbox_pb2.Sandbox()
        record.CopyFrom(self._record)
        record.status = status
        record.ClearField("stopped_at")
        (record.started_at if status == RUNNING else record.stopped_at).FromNanoseconds(time.time_ns())
        self._record = record
        self._storage.database.write(
            "UPDATE sandboxes SET record = ? WHERE id = ?", record.SerializeToString(), self.id
        )
