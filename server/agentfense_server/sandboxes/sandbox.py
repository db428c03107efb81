"""One sandbox through its life: pending, running, stopped, and gone."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from agentfense_policies.network import Profile
from agentfense_policies.policy import Policy
from agentfense_proto import common_pb2, sandbox_pb2
from agentfense_proto.errors import (
    SandboxError,
    SandboxNotFoundError,
    SandboxNotRunningError,
    SandboxQuarantinedError,
)
from agentfense_runtimes.berth import NotEmptyError
from agentfense_runtimes.cgroups import KILL_PATIENCE_SECONDS, Limits
from agentfense_runtimes.denial import Denial
from agentfense_runtimes.disk import DiskUse
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.execution import Interruption
from agentfense_runtimes.live_sandbox import LiveSandbox, plan_for
from agentfense_runtimes.network.proxy import Egress
from agentfense_runtimes.processes import Hooks, Host
from agentfense_runtimes.session import Session
from agentfense_runtimes.warm_pool import WarmPool
from agentfense_runtimes.workspace.workspace import SandboxEndedError, Workspace
from agentfense_server.access.quotas import Quotas
from agentfense_server.audit import Audit
from agentfense_server.commands.named_commands import NamedCommands
from agentfense_server.review.isolations import Isolations
from agentfense_server.sandboxes.networks import Networks
from agentfense_server.sandboxes.sandbox_space import SandboxSpace
from agentfense_server.sandboxes.stored_workspace import Storage
from agentfense_server.store.codebase import Codebase

log = logging.getLogger(__name__)

_QUARANTINE_PATIENCE_SECONDS = 0.1  # It has had the full wait once, and is tried again at each sweep.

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


@dataclass(frozen=True)
class Surroundings:
    """What all sandboxes share."""

    host: Host
    runtimes: Mapping[int, Runtime]
    pool: WarmPool
    storage: Storage
    audit: Audit
    quotas: Quotas
    networks: Networks
    isolations: Isolations
    is_over_storage_quota: Callable[[str], bool]


class Sandbox:
    def __init__(
        self,
        around: Surroundings,
        number: int,
        record: sandbox_pb2.Sandbox,
        codebase: Codebase,
        policy: Policy,
        view: str = "",
    ) -> None:
        self.id, self.number, self.codebase, self.tenant = record.id, number, codebase, codebase.row.tenant
        self.awaits_destroy = False
        self.reports_denials = around.host.use_gate
        self._around = around
        self._quarantined: LiveSandbox | None = None
        self._denials = 0
        self._discards_changes = False
        self._is_over_storage_quota = False
        self.labels: Mapping[str, str] = dict(record.labels)
        self.limits = Limits(*(getattr(record.resources, name) for name in Limits._fields))
        self.commands = NamedCommands()
        self.opening_session = threading.Lock()
        self._host, self._storage, self.policy = around.host, around.storage, policy
        self._runtime = around.runtimes[record.runtime]
        self._record = record
        """Replaced and never changed, so it can be read without the lock."""
        self._expires_ns = record.expires_at.ToNanoseconds() if record.HasField("expires_at") else None
        self.lock = threading.RLock()
        self._running: tuple[LiveSandbox, Workspace] | None = None
        self._is_destroyed = False
        self.space = SandboxSpace(
            around.storage, around.isolations, record, codebase, policy, view, self.lock, self._check_exists
        )

    @property
    def last_known_status(self) -> common_pb2.SandboxStatus:
        return self._record.status

    def state_mark(self) -> object:
        """Two are equal only if no file can have changed between them."""
        workspace = self._running and self._running[1]
        if workspace and workspace.is_busy():
            return object()
        last_command = workspace.last_command_end if workspace else self._record.stopped_at.ToNanoseconds()
        return last_command, self.space.state_mark()

    @property
    def is_quarantined(self) -> bool:
        return self._record.quarantined

    def is_gone(self) -> bool:
        return self._is_destroyed or (self._expires_ns is not None and time.time_ns() >= self._expires_ns)

    def record(self) -> sandbox_pb2.Sandbox:
        if (running := self._running) and running[0].has_ended():
            with self.lock:
                if self._running is running:
                    log.error("%s: its first process or its container was ended from outside", self.id)
                    with suppress(SandboxQuarantinedError):
                        self._halt(ERROR)
        return self._record

    def start(self) -> sandbox_pb2.Sandbox:
        try:
            image_id = "" if self.record().status == RUNNING else self._runtime.prepare(self._record.image)
            with self.lock:
                self._check_exists()
                if self.record().status != RUNNING:
                    self._run(image_id)
                return self._record
        except Exception:
            with self.lock:
                if not self._is_destroyed and not self._quarantined and self._record.status != RUNNING:
                    self._halt(ERROR)
            raise

    def _run(self, image_id: str) -> None:
        if self.awaits_destroy:
            raise SandboxQuarantinedError(sandbox_id=self.id)
        if self._quarantined:
            self._halt(self._record.status)
        egress = self.egress(self.network_profile())
        disk, workspace = self.space.disk, self.space.workspace.mount()
        has_quota = bool(self._around.quotas.limit(self.tenant, "max_storage"))
        hooks = Hooks(
            self._on_denial, lambda: disk.exceeded is not None or self._is_over_storage_quota, has_quota
        )
        plan = plan_for(
            self._host,
            self._runtime,
            self._record.image,
            image_id,
            self.limits,
            workspace,
            hooks,
            bool(egress),
        )
        mounts = self.space.private_folders().mounts()
        live = LiveSandbox(self._around.pool.take(plan, self.id), mounts, workspace, hooks, egress)
        workspace.has_processes, workspace.on_incoming = live.has_processes, self.space.make_room_for_others
        disk.allow(DiskUse(), DiskUse())
        disk.is_in_use, disk.pids, disk.cpu_seconds = workspace.is_busy, live.pids, live.cpu_seconds
        disk.stop_writers = lambda: live.kill_all(Interruption.DISK_LIMIT)
        self._running, self._denials = (live, workspace), 0
        how = "project quota" if disk.has_quota else "watched"
        self._save(
            RUNNING,
            live.guarantees | {"disk": f"{disk.limit.bytes} bytes and {disk.limit.files} files, {how}"},
        )

    def network_profile(self) -> Profile | None:
        return self._around.networks.profile(self.tenant, self._record.network)

    def egress(self, profile: Profile | None) -> Egress | None:
        return self._around.networks.egress(profile, self.audit)

    @property
    def pidfd(self) -> int | None:
        """Readable once it has ended."""
        return running[0].pidfd if (running := self._running) else None

    def running(self) -> LiveSandbox:
        if (running := self._running) is None or running[0].has_ended():
            raise self.why_not_running()
        return running[0]

    def audit(self, kind: str, /, **details: object) -> None:
        self._around.audit.record(kind, self.tenant, self.id, **details)

    def _on_denial(self, denial: Denial) -> None:
        self._denials += 1
        self.audit(
            "denial", operation=denial.operation, path=denial.path, rule=denial.rule, reason=denial.reason
        )

    def usage(self) -> sandbox_pb2.SandboxUsage | None:
        if (running := self._running) is None:
            return None
        cgroup = running[0].cgroup
        usage = sandbox_pb2.SandboxUsage(
            sandbox_id=self.id,
            tenant=self.tenant,
            memory_bytes=cgroup.memory_in_use(),
            memory_limit_bytes=self.limits.memory_bytes,
            pids=cgroup.task_count(),
            denials=self._denials,
        )
        usage.cpu_time.FromNanoseconds(int(cgroup.cpu_seconds() * 1e9))
        return usage

    def disk_limit_in_the_way(self) -> tuple[str, str] | None:
        if self._is_over_storage_quota:
            return "storage", str(self._around.quotas.limit(self.tenant, "max_storage"))
        return self.space.disk.limit_in_the_way()

    def stop(self) -> sandbox_pb2.Sandbox:
        with self.lock:
            if not self._is_destroyed:
                self._halt(self._status_at_rest())
            return self._record

    def destroy(self, *, discard_changes: bool = False) -> None:
        with self.lock:
            if self._is_destroyed:
                return
            discard_changes = self._discards_changes = (
                discard_changes or self.space.is_isolated or (self.awaits_destroy and self._discards_changes)
            )
            try:
                self._end_processes()
            finally:
                self.awaits_destroy = self._quarantined is not None
            self._halt(self._status_at_rest(), discard_changes=discard_changes)
            self._storage.database.write("DELETE FROM sandboxes WHERE id = ?", self.id)
            self._is_destroyed = True
            self.space.discard()
            self.audit("sandbox", status="destroyed")

    def command_under_way(self) -> AbstractContextManager[LiveSandbox]:
        """On its quota and its disk, whether it runs in the sandbox or in an annex."""
        return self._entered(self._around.quotas.command_in_flight(self.tenant))

    def open_session(self, identifier: str, shell: str, env: Mapping[str, str]) -> OpenedSession:
        with self._entered(nullcontext()) as live:
            session = live.open_session(identifier, shell, env)
        return OpenedSession(session, self, shell or "/bin/sh", time.time_ns())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Needs the lock. It is stopped inside the block, and afterwards runs again if it did."""
        was_running = self.record().status == RUNNING
        try:
            self.stop()
            yield
        finally:
            if was_running:
                self.start()

    def why_not_running(self) -> SandboxError:
        with self.lock:  # Lets a stop or destroy that is under way finish.
            if self.is_gone():
                return SandboxNotFoundError(sandbox_id=self.id)
            status = self.record().status
        return SandboxNotRunningError(self.id, status_name(STOPPED if status == RUNNING else status))

    @contextmanager
    def _entered(self, quota: AbstractContextManager[None]) -> Iterator[LiveSandbox]:
        running = self._running
        if running is None:
            raise self.why_not_running()
        live, workspace = running
        try:
            with quota, self.space.tree.sharing.command_in(workspace):
                self._is_over_storage_quota = self._around.is_over_storage_quota(self.tenant)
                self._storage.disks.before_command(self.space.disk)
                yield live
        except SandboxEndedError:
            raise self.why_not_running() from None

    def _check_exists(self) -> None:
        if self.is_gone():
            raise SandboxNotFoundError(sandbox_id=self.id)

    def _status_at_rest(self) -> common_pb2.SandboxStatus:
        return STOPPED if self._record.status == RUNNING or self._record.quarantined else self._record.status

    def _halt(self, status: common_pb2.SandboxStatus, *, discard_changes: bool = False) -> None:
        try:
            self._end_processes()
        finally:
            if not self._quarantined and (status != self._record.status or self._record.quarantined):
                self._save(status)
        self.space.workspace.unmount(discard_changes=discard_changes)

    def _end_processes(self) -> None:
        running, self._running = self._running, None
        live, self._quarantined = running[0] if running else self._quarantined, None
        try:
            if live is not None:
                live.close(KILL_PATIENCE_SECONDS if running else _QUARANTINE_PATIENCE_SECONDS)
        except NotEmptyError as error:
            self._quarantined = live
            if running:
                log.error("%s is in quarantine: %s", self.id, error)
                self._save(ERROR)
            raise SandboxQuarantinedError(sandbox_id=self.id) from None

    def _save(self, status: common_pb2.SandboxStatus, guarantees: Mapping[str, str] = {}) -> None:
        record = sandbox_pb2.Sandbox()
        record.CopyFrom(self._record)
        record.status, record.quarantined = status, self._quarantined is not None
        record.ClearField("stopped_at")
        record.ClearField("guarantees")
        record.guarantees.update(guarantees)
        (record.started_at if status == RUNNING else record.stopped_at).FromNanoseconds(time.time_ns())
        self._record = record
        cgroup = self._running[0].name if self._running else None
        self.audit(
            "sandbox", status="quarantined" if record.quarantined else status_name(status), cgroup=cgroup
        )
        self._storage.database.write(
            "UPDATE sandboxes SET record = ? WHERE id = ?", record.SerializeToString(), self.id
        )


def status_name(status: common_pb2.SandboxStatus) -> str:
    return common_pb2.SandboxStatus.Name(status).rpartition("_")[2].lower()
