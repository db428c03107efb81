"""Puts the server's parts together, and takes them apart in the opposite order."""

import gc
import hashlib
import logging
import os
import resource
import select
import signal
import sqlite3
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from agentfense_policies.policy_files import Presets
from agentfense_proto import sandbox_pb2
from agentfense_runtimes import kernel
from agentfense_runtimes.bubblewrap import Bubblewrap
from agentfense_runtimes.docker_runtime import Docker
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.host_cgroup import server_cgroup
from agentfense_runtimes.launcher import Launcher
from agentfense_runtimes.network import socket_owner
from agentfense_runtimes.processes import Host
from agentfense_runtimes.reaper import Reaper
from agentfense_runtimes.warm_pool import WarmPool
from agentfense_runtimes.workspace.view_cache import ViewCache
from agentfense_server import metrics
from agentfense_server.access.door import Door
from agentfense_server.access.quotas import Quotas
from agentfense_server.access.tokens import Tokens
from agentfense_server.audit import Audit
from agentfense_server.commands.grants import Grants
from agentfense_server.config import Config
from agentfense_server.garbage import Garbage
from agentfense_server.review.isolations import Isolations
from agentfense_server.review.snapshots import Snapshots
from agentfense_server.sandboxes.disk_watch import DiskWatch, reserve_of
from agentfense_server.sandboxes.networks import Networks
from agentfense_server.sandboxes.sandbox import Surroundings, status_name
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.sandboxes.stored_workspace import Storage, set_workspaces_aside
from agentfense_server.services.codebase_service import CodebaseService
from agentfense_server.services.forward_service import ForwardService
from agentfense_server.services.grant_service import GrantService
from agentfense_server.services.observation_service import ObservationService
from agentfense_server.services.review_service import ReviewService
from agentfense_server.services.sandbox_file_service import SandboxFileService
from agentfense_server.services.sandbox_service import SandboxService
from agentfense_server.serving.api import Api
from agentfense_server.serving.listeners import listen
from agentfense_server.startup.folders import Folder, Folders, claimed_folders
from agentfense_server.startup.host_trial import check_by_trial
from agentfense_server.store.codebases import Codebases
from agentfense_server.store.database import Database
from agentfense_server.store.durability import Syncer, has_rebooted
from agentfense_server.store.schema import MIGRATIONS

log = logging.getLogger(__name__)


def serve(config: Config) -> None:
    """Returns after SIGTERM or SIGINT, once every sandbox is stopped and published."""
    presets = Presets(config.policies.preset_dirs)
    networks, quotas = Networks(config), Quotas(config.tenants)
    socket_owner.check_available()
    with ExitStack() as parts:
        stop_requested = _prepare_process()
        folders = parts.enter_context(claimed_folders(config.storage))
        database = parts.enter_context(closing(Database(folders.database, MIGRATIONS)))
        # A copy of the store is another server, which must not take this one's cgroups and containers.
        identity = f"{database.rows('SELECT id FROM instance')[0][0]} {folders.database.resolve()}"
        instance = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
        audit = parts.enter_context(
            closing(Audit(folders.data.path, config.audit.retention, config.audit.max_size))
        )
        host, runtimes = _confinement(parts, config, folders.work, instance)
        codebases, sandboxes, snapshots = _state(
            parts, config, folders, database, audit, quotas, networks, host, runtimes
        )
        grants = Grants(database)
        services = (
            CodebaseService(codebases, sandboxes),
            SandboxService(sandboxes, grants, config, presets),
            ReviewService(sandboxes, snapshots, folders.work.path / "patches"),
            GrantService(sandboxes, grants, config),
            ForwardService(sandboxes, quotas),
            SandboxFileService(sandboxes),
            ObservationService(sandboxes, audit),
        )
        door = Door(config.access, parts.enter_context(closing(Tokens(folders.data.path))))
        api = Api(services, door, _tenant_lookups(codebases, sandboxes), audit)
        addresses = listen(parts, config.server, api, networks.dialler.own_ports)
        parts.callback(sandboxes.stop_all)
        parts.callback(api.drain, config.server.drain_timeout)
        garbage = Garbage()
        log.info("serving %s, as instance %s", addresses, instance)
        while not select.select([stop_requested], [], [], config.sandbox.cleanup_interval)[0]:
            sandboxes.sweep()
            with suppress(sqlite3.OperationalError):  # On a full disk, the next sweep tries again.
                audit.forget_old()
            garbage.collect_if_grown()
        log.info("stopping")


def _confinement(
    parts: ExitStack, config: Config, work: Folder, instance: str
) -> tuple[Host, dict[int, Runtime]]:
    settings = config.runtime
    cgroup = parts.enter_context(server_cgroup(f"agentfense-{instance}"))
    for rebuilt in ("etc", "trial", "patches"):
        work.trash.discard(work.path / rebuilt)
    bubblewrap = Bubblewrap(settings.bwrap_path, work.path / "etc", settings.uid, cgroup)
    host = Host(
        parts.enter_context(closing(Launcher())),
        settings.uid,
        settings.gate,
        parts.enter_context(closing(Reaper())),
    )
    check_by_trial(host, bubblewrap, work.path / "trial")
    work.trash.discard(work.path / "trial")
    docker = Docker(settings.docker.host, settings.docker.allowed_images, instance, settings.uid)
    docker.remove_leftovers()
    return host, {sandbox_pb2.RUNTIME_TYPE_BWRAP: bubblewrap, sandbox_pb2.RUNTIME_TYPE_DOCKER: docker}


def _state(
    parts: ExitStack,
    config: Config,
    folders: Folders,
    database: Database,
    audit: Audit,
    quotas: Quotas,
    networks: Networks,
    host: Host,
    runtimes: dict[int, Runtime],
) -> tuple[Codebases, Sandboxes, Snapshots]:
    """Opening them is also the recovery from a crash."""
    store, work = folders.codebases, folders.work
    if has_rebooted(database):
        set_workspaces_aside(database, work.path)
    parts.callback(_note_orderly_end, database, folders)
    keep_free = min(reserve_of(each.path, config.storage.reserve).bytes for each in (store, work)) // 2
    syncer = parts.enter_context(closing(Syncer(database, store.path)))
    codebases = Codebases(
        database,
        syncer,
        audit,
        quotas,
        store.path / "codebases",
        store.trash,
        config.storage.max_file_size,
        keep_free,
    )
    disks = parts.enter_context(closing(DiskWatch(work.path, config.storage.reserve)))
    storage = Storage(
        database,
        ViewCache(work.path / "views", work.trash),
        work.trash,
        work.path / "sandboxes",
        host.uid,
        disks,
    )
    isolations = Isolations(storage, syncer, codebases.all(), work.path / "snapshots")
    sizes = {
        runtimes[sandbox_pb2.RUNTIME_TYPE_BWRAP]: config.runtime.warm_sandboxes,
        runtimes[sandbox_pb2.RUNTIME_TYPE_DOCKER]: config.runtime.docker.warm_sandboxes,
    }
    pool = parts.enter_context(closing(WarmPool(host, sizes)))
    metrics.WARM.set_function(pool.count)
    around = Surroundings(
        host, runtimes, pool, storage, audit, quotas, networks, isolations, codebases.is_over_quota
    )
    sandboxes = Sandboxes(around, codebases, config.sandbox.max_per_user)
    parts.callback(sandboxes.stop_all)  # For a start that was still under way when the others were stopped.

    def count(status: str) -> float:
        return sum(status_name(each.last_known_status) == status for each in sandboxes.all())

    for status in ("pending", "running", "stopped", "error"):
        metrics.SANDBOXES.labels(status).set_function(partial(count, status))
    metrics.STORED_BYTES.set_function(lambda: sum(each.row.size for each in codebases.all()))
    return codebases, sandboxes, Snapshots(isolations, storage)


def _note_orderly_end(database: Database, folders: Folders) -> None:
    """Work that could not be published, as on a full disk, must not be taken for torn after a reboot."""
    if database.rows("SELECT 1 FROM sandboxes WHERE view != ''") and not has_rebooted(database):
        for folder in (folders.work, folders.codebases):
            kernel.sync_file_system(str(folder.path))
        database.write("UPDATE instance SET boot_id = ''")


def _tenant_lookups(codebases: Codebases, sandboxes: Sandboxes) -> dict[str, Callable[[str], str]]:
    return {
        "codebase_id": lambda identifier: codebases.get(identifier).row.tenant,
        "sandbox_id": lambda identifier: sandboxes.get(identifier).tenant,
        "session_id": lambda identifier: sandboxes.session(identifier).sandbox.tenant,
    }


def _prepare_process() -> int:
    """Returns a descriptor that is readable once the server has been told to stop."""
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A command that waits on the gate waits for the GIL too, by default for up to 5 ms each time.
    sys.setswitchinterval(0.0005)
    gc.freeze()  # What has been imported stays.
    gc.set_threshold(50_000)  # A codebase is a great many small tuples, which it would keep visiting.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, each child would seem to succeed.
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # Sent when a command opens a file that publish has leased.
    stop_requested, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_up)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda *_: None)
    return stop_requested
