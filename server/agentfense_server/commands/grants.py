"""Issues grants, and spends each at most once."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from agentfense_policies.grants import Grant
from agentfense_policies.rules import Level
from agentfense_proto import errors
from agentfense_runtimes.command import Command
from agentfense_runtimes.workspace.records import FOLDER, SYMLINK
from agentfense_runtimes.workspace.tree import ancestors_of
from agentfense_server.sandboxes.sandbox import Sandbox
from agentfense_server.store import codebase_files
from agentfense_server.store.database import Database

USUAL_SECONDS, LONGEST_SECONDS = 120, 3600
MAX_TARGETS = 1000
_REMEMBERED_NS = 7 * 86_400 * 10**9  # Past its expiry, in case the clock is set back.


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database
        if not database.rows("SELECT 1 FROM instance WHERE grant_key IS NOT NULL"):
            database.write("UPDATE instance SET grant_key = ?", secrets.token_bytes(32))
        self._key: bytes = database.rows("SELECT grant_key FROM instance")[0][0]

    def issue(
        self,
        sandbox: Sandbox,
        command: Command,
        hosts: Sequence[str],
        write: Sequence[str],
        read: Sequence[str],
        seconds: float,
    ) -> tuple[str, int]:
        """Returns the token, and when it expires."""
        if not 0 < len(hosts) + len(write) + len(read) <= MAX_TARGETS:
            raise errors.InvalidConfigurationError(
                f"A grant opens from 1 to {MAX_TARGETS} hosts and paths", hint="Pass hosts=, write= or read=."
            )
        guarantees = _guarantees_digest(sandbox)
        with _audited_refusal(sandbox), sandbox.space.tree.sharing.published():
            _check_hosts(sandbox, hosts)
            written = [_checked_path(sandbox, path, Level.WRITE) for path in write]
            readable = [_checked_path(sandbox, path, Level.READ) for path in read]
            targets = _targets_digest(sandbox, {*written, *readable})
        expires_ns = time.time_ns() + int((seconds or USUAL_SECONDS) * 1e9)
        bound = (_command_digest(sandbox, command), guarantees, targets)
        grant = Grant(secrets.token_hex(12), expires_ns, list(hosts), written, readable, *bound)
        opened = {name: getattr(grant, name) or None for name in ("hosts", "write", "read")}
        sandbox.audit("grant", status="issued", id=grant.id, command=command.text, **opened)
        return grant.signed(self._key), expires_ns

    def spend(self, sandbox: Sandbox, token: str, command: Command) -> Grant:
        """Needs the codebase's lock, with all finished work published. A refusal does not use the grant up."""
        with _audited_refusal(sandbox):
            grant, now = Grant.verified(token, self._key), time.time_ns()
            if self._database.rows("SELECT 1 FROM spent_grants WHERE id = ?", grant.id):
                raise errors.GrantReplayedError
            if now >= grant.expires_ns:
                raise errors.GrantExpiredError
            if grant.command != _command_digest(sandbox, command):
                raise errors.GrantWrongCommandError
            if grant.guarantees != _guarantees_digest(sandbox):
                raise errors.GrantGuaranteeMismatchError
            if grant.targets != _targets_digest(sandbox, grant.levels):
                raise errors.GrantTargetChangedError
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM spent_grants WHERE expires_ns < ?", (now - _REMEMBERED_NS,))
            connection.execute("INSERT INTO spent_grants VALUES (?, ?)", (grant.id, grant.expires_ns))
        self._database.sync()  # Or a power cut would make it good again.
        sandbox.audit("grant", status="spent", id=grant.id)
        return grant


@contextmanager
def _audited_refusal(sandbox: Sandbox) -> Iterator[None]:
    try:
        yield
    except errors.GrantError as error:
        sandbox.audit("grant", status="refused", error=error.code, reason=error.details)
        raise


def _check_hosts(sandbox: Sandbox, hosts: Sequence[str]) -> None:
    profile = sandbox.network_profile()
    if profile is None and hosts:
        raise errors.GrantDeniedError(details="The sandbox has no network.")
    try:
        if profile:
            profile.with_granted(hosts)
    except ValueError as error:
        raise errors.GrantDeniedError(details=f"Of its hosts: {error}.") from None


def _checked_path(sandbox: Sandbox, written: str, level: Level) -> str:
    path, entries = codebase_files.in_workspace(sandbox.space.tree, written), sandbox.space.tree.entries
    decision = sandbox.policy.decide(path)
    if path and max(decision.level, decision.ask) < level:
        raise errors.GrantDeniedError(
            details=f"No grant opens {path!r} to {level.name.lower()}: {decision.reason}."
        )
    if path and sandbox.space.is_isolated and level is Level.WRITE and decision.level < Level.READ:
        raise errors.GrantDeniedError(
            details=f"A change to {path!r} could not be reviewed, since it may not be read."
        )
    for step in (*ancestors_of(path), path):
        if (entry := entries.get(step)) and (entry.kind == SYMLINK if step == path else entry.kind != FOLDER):
            raise errors.GrantDeniedError(
                details=f"{step!r} is a symlink or no folder: name the file itself."
            )
    return path


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(f"{part!a}\n".encode())
    return digest.hexdigest()


def _command_digest(sandbox: Sandbox, command: Command) -> str:
    """Streamed input could be anything, so it matches no grant."""
    stdin = command.stdin if isinstance(command.stdin, list | None) else "streamed"
    return _digest(
        [sandbox.id, sandbox.number, command.text, command.workdir, sorted(command.env.items()), stdin]
    )


def _guarantees_digest(sandbox: Sandbox) -> str:
    sandbox.running()
    return _digest(
        [sandbox.policy.key, sandbox.network_profile(), sorted(sandbox.record().guarantees.items())]
    )


def _targets_digest(sandbox: Sandbox, targets: Iterable[str]) -> str:
    entries = sandbox.space.tree.entries

    def facts(target: str) -> Iterator[object]:
        for ancestor in ancestors_of(target):
            yield (entry := entries.get(ancestor)) is None or entry.kind == FOLDER
        for path in (target, *sorted(entries.descendants(target))):
            yield path, (entry := entries.get(path)) and (entry.kind, entry.mode, entry.content)

    return _digest(fact for target in sorted(targets) for fact in facts(target))
