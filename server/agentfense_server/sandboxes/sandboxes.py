"""All sandboxes of a data folder, and their sessions."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from agentfense_proto import sandbox_pb2
from agentfense_proto.errors import (
    CodebaseInUseError,
    ResourceLimitExceededError,
    SandboxNotFoundError,
    SandboxQuarantinedError,
    SessionNotFoundError,
)
from agentfense_runtimes.polling import poller
from agentfense_runtimes.workspace.records import FOLDER
from agentfense_server.review.isolations import Snapshot
from agentfense_server.sandboxes.sandbox import OpenedSession, Sandbox, Surroundings
from agentfense_server.sandboxes.sandbox_requests import NETWORK_LABEL, policy_of
from agentfense_server.store.codebase import Codebase
from agentfense_server.store.codebases import Codebases

log = logging.getLogger(__name__)

_MAX_CLOSED_SESSIONS = 1000


class Sandboxes:
    def __init__(self, around: Surroundings, codebases: Codebases, max_per_user: int) -> None:
        storage = around.storage
        self._around, self._storage, self._codebases = around, storage, codebases
        self._max_per_user = max_per_user
        self._admitting = threading.Lock()
        self._by_id: dict[str, Sandbox] = {}
        self._sessions: dict[str, OpenedSession] = {}
        self._sessions_of: dict[str, list[OpenedSession]] = {}
        self._sessions_lock = threading.Lock()
        storage.sandboxes_folder.mkdir(exist_ok=True)
        storage.database.write("DELETE FROM manifests WHERE sandbox_id NOT IN (SELECT id FROM sandboxes)")
        for number, stored, view in storage.database.rows("SELECT number, record, view FROM sandboxes"):
            record = sandbox_pb2.Sandbox.FromString(stored)
            codebase, policy = codebases.get(record.codebase_id), policy_of(record)
            self._by_id[record.id] = Sandbox(around, number, record, codebase, policy, view)
        for folder in storage.sandboxes_folder.iterdir():  # A crash may have come in the middle of a destroy.
            if folder.name not in self._by_id:
                storage.trash.discard(folder)
        storage.views.discard_all_but({sandbox.space.workspace.view for sandbox in self._by_id.values()})
        # After a crash, stopping publishes what was written. All mount first, as they may share a view.
        _for_each(
            [each for each in self._by_id.values() if each.space.workspace.view],
            lambda each: each.space.workspace.mount(),
        )
        self.stop_all()

    def create(self, record: sandbox_pb2.Sandbox, origin: Snapshot | None = None) -> Sandbox:
        policy = policy_of(record)
        codebase = self._codebases.get(record.codebase_id)
        record.network = self._around.networks.choose(
            codebase.row.tenant, record.network or record.labels.get(NETWORK_LABEL)
        )
        with codebase.sharing.published("workspace", beneath=False), self._admitting:
            codebase.check_exists()
            if record.id in self._by_id:
                return self.get(record.id)
            if (entry := codebase.entries.get("workspace")) and entry.kind == FOLDER:
                policy.refuse_workspace_prefix()
            self._check_room_for(codebase.row.tenant, codebase.row.owner_id)
            if origin:  # First, or after a crash it would pin the codebase instead.
                self._around.isolations.isolate(record.id, codebase, origin)
            number = self._storage.database.write(
                "INSERT INTO sandboxes VALUES (NULL, ?, ?, '')", record.id, record.SerializeToString()
            )
            sandbox = self._by_id[record.id] = Sandbox(self._around, number, record, codebase, policy)
        sandbox.audit(
            "sandbox",
            status="created",
            codebase=codebase.id,
            rules=len(policy.rules),
            image=record.image or None,
            network=record.network,
            forked_from=record.forked_from or None,
        )
        return sandbox

    def get(self, identifier: str) -> Sandbox:
        sandbox = self._by_id.get(identifier)
        if sandbox is None or sandbox.is_gone():
            raise SandboxNotFoundError(sandbox_id=identifier)
        return sandbox

    def all(self) -> list[Sandbox]:
        return [sandbox for sandbox in list(self._by_id.values()) if not sandbox.is_gone()]

    def destroy(self, sandbox: Sandbox, *, discard_changes: bool = False) -> None:
        sandbox.destroy(discard_changes=discard_changes)
        self._by_id.pop(sandbox.id, None)
        with self._sessions_lock:
            for opened in self._sessions_of.pop(sandbox.id, []):
                del self._sessions[opened.session.id]

    def delete_codebase(self, codebase: Codebase) -> None:
        if all(map(Sandbox.is_gone, expired := self._on(codebase))):
            for sandbox in expired:
                self.destroy(sandbox, discard_changes=True)
        with codebase.sharing.lock:
            if users := [sandbox.id for sandbox in sorted(self._on(codebase), key=Sandbox.is_gone)]:
                more = f" and {len(users) - 5} more" if len(users) > 5 else ""
                raise CodebaseInUseError(codebase_id=codebase.id, sandbox_ids=", ".join(users[:5]) + more)
            self._codebases.delete(codebase)
            self._storage.views.forget(codebase)

    def open_session(
        self, sandbox: Sandbox, identifier: str, shell: str, env: Mapping[str, str]
    ) -> OpenedSession:
        with sandbox.opening_session:
            # The tenant's own are counted only once all together are too many.
            if identifier not in self._sessions and not self._around.quotas.allows(
                sandbox.tenant, "max_sessions", len(self._sessions) + 1
            ):
                its_own = [
                    each.session
                    for each in list(self._sessions.values())
                    if each.sandbox.tenant == sandbox.tenant
                ]
                self._around.quotas.check(
                    sandbox.tenant, "max_sessions", sum(each.is_open() for each in its_own) + 1
                )
            return self._sessions.get(identifier) or self._add_session(
                sandbox.open_session(identifier, shell, env)
            )

    def _add_session(self, opened: OpenedSession) -> OpenedSession:
        sandbox = opened.sandbox
        with self._sessions_lock:
            if sandbox.id not in self._by_id:
                raise SandboxNotFoundError(sandbox_id=sandbox.id)
            self._sessions[opened.session.id] = opened
            sessions = self._sessions_of.setdefault(sandbox.id, [])
            sessions.append(opened)
            for old in sessions[:-_MAX_CLOSED_SESSIONS]:
                if old.session.closed_at() is not None:
                    sessions.remove(old)
                    del self._sessions[old.session.id]
        return opened

    def session(self, identifier: str) -> OpenedSession:
        opened = self._sessions.get(identifier)
        if opened is None or opened.sandbox.is_gone():
            raise SessionNotFoundError(session_id=identifier)
        return opened

    def open_sessions(self, sandbox: Sandbox) -> list[OpenedSession]:
        return [
            each for each in list(self._sessions_of.get(sandbox.id, [])) if each.session.closed_at() is None
        ]

    def sweep(self) -> None:
        self._around.host.waiting.dismiss_old()
        running = {pidfd: each for each in self.all() if (pidfd := each.pidfd) is not None}
        # Tidies up after those that were ended from outside.
        _for_each([running[pidfd] for pidfd, _ in poller(*running).poll(0)], Sandbox.record)
        _for_each(
            [
                sandbox
                for sandbox in list(self._by_id.values())
                if sandbox.is_gone() or sandbox.awaits_destroy
            ],
            self.destroy,
        )
        _for_each([sandbox for sandbox in self.all() if sandbox.is_quarantined], Sandbox.stop)
        one_for_each_tree = {
            each.id if each.space.is_isolated else each.codebase: each
            for each in self.all()
            if each.space.workspace.view
        }
        _for_each(one_for_each_tree.values(), lambda each: each.space.publish_finished())

    def stop_all(self) -> None:
        with ThreadPoolExecutor(8) as threads:  # A container takes a while to go.
            for sandbox in list(self._by_id.values()):
                threads.submit(_for_each, [sandbox], Sandbox.stop)

    def _check_room_for(self, tenant: str, owner: str) -> None:
        if not self._max_per_user and self._around.quotas.allows(
            tenant, "max_sandboxes", len(self._by_id) + 1
        ):
            return
        its_own = [each for each in self.all() if each.tenant == tenant]
        self._around.quotas.check(tenant, "max_sandboxes", len(its_own) + 1)
        if 0 < self._max_per_user <= sum(each.codebase.row.owner_id == owner for each in its_own):
            raise ResourceLimitExceededError(
                "sandboxes",
                str(self._max_per_user),
                message=f"The owner {owner!r} already has {self._max_per_user} sandboxes, the most allowed",
                hint="Destroy one, or ask the operator to raise sandbox.max_per_user.",
            )

    def _on(self, codebase: Codebase) -> list[Sandbox]:
        return [sandbox for sandbox in list(self._by_id.values()) if sandbox.codebase is codebase]


def _for_each(sandboxes: Iterable[Sandbox], action: Callable[[Sandbox], object]) -> None:
    for sandbox in sandboxes:
        try:
            action(sandbox)
        except SandboxQuarantinedError:
            continue  # It was logged as it went in, and the next sweep tries again.
        except OSError as error:
            log.error("%s: its files stay as they are, and the next stop tries again: %s", sandbox.id, error)
        except Exception:
            log.exception("%s: its files stay as they are, and the next stop tries again", sandbox.id)
