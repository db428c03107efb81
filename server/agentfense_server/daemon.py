"""Puts the server's parts together, and takes them apart in the opposite order."""

import gc
import logging
import os
import resource
import select
import signal
import sqlite3
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from agentfense_policies.policy_files import Presets
from agentfense_proto import sandbox_pb2
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.bubblewrap import Bubblewrap
from agentfense_runtimes.docker_runtime import Docker
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.host_cgroup import server_cgroup
from agentfense_runtimes.launcher import Launcher
from agentfense_runtimes.processes import Host
from agentfense_runtimes.workspace.view_cache import ViewCache
from agentfense_server.api import Api
from agentfense_server.codebase_service import CodebaseService
from agentfense_server.codebases import Codebases
from agentfense_server.config import Config
from agentfense_server.database import Database
from agentfense_server.folders import claimed_folders
from agentfense_server.grpc_server import serving_grpc
from agentfense_server.host_trial import check_by_trial
from agentfense_server.rest.server import serving_rest
from agentfense_server.sandbox_file_service import SandboxFileService
from agentfense_server.sandbox_service import SandboxService
from agentfense_server.sandboxes import Sandboxes
from agentfense_server.stored_workspace import Storage

log = logging.getLogger(__name__)


def serve(config: Config) -> None:
    """Returns after SIGTERM or SIGINT, once every sandbox is stopped and published."""
    presets = Presets(config.policies.preset_dirs)
    with ExitStack() as parts:
        stop_requested = _prepare_process()
        folders = parts.enter_context(claimed_folders(config.storage))
        database = parts.enter_context(closing(_open_database(folders.database)))
        work, uid, docker_settings = folders.work, config.runtime.uid, config.runtime.docker
        cgroup = parts.enter_context(server_cgroup(f"agentfense-{database.instance}"))
        for rebuilt in ("etc", "trial"):
            work.trash.discard(work.path / rebuilt)
        bubblewrap = Bubblewrap(config.runtime.bwrap_path, work.path / "etc", uid, cgroup)
        docker = Docker(docker_settings.host, docker_settings.allowed_images, database.instance, uid)
        host = Host(parts.enter_context(closing(Launcher())), uid, config.runtime.gate)
        check_by_trial(host, bubblewrap, database, work.path / "trial")
        work.trash.discard(work.path / "trial")
        if docker_settings.enable_networking:
            log.warning("runtime.docker.enable_networking has no effect: sandboxes have no network")

        store = folders.codebases
        codebases = Codebases(database, store.path / "codebases", store.trash, config.storage.max_file_size)
        storage = Storage(
            database, ViewCache(work.path / "views", work.trash), work.trash, work.path / "sandboxes", uid
        )
        docker.remove_leftovers()
        runtimes: dict[int, Runtime] = {
            sandbox_pb2.RUNTIME_TYPE_BWRAP: bubblewrap,
            sandbox_pb2.RUNTIME_TYPE_DOCKER: docker,
        }
        sandboxes = Sandboxes(host, runtimes, storage, codebases, config.sandbox.max_per_user)
        parts.callback(sandboxes.stop_all)  # Again, for a start that was under way at the first.
        api = Api(
            CodebaseService(codebases, sandboxes),
            SandboxService(sandboxes, config, presets),
            SandboxFileService(sandboxes),
        )
        http_address = parts.enter_context(serving_rest(config.server, api))
        address = parts.enter_context(serving_grpc(config.server.grpc_addr, api, sandboxes.stop_all))
        # A codebase is a great many small tuples with no cycles, which the collector would keep visiting.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("serving gRPC on %s, REST on %s, as instance %s", address, http_address, database.instance)
        while not select.select([stop_requested], [], [], config.sandbox.cleanup_interval)[0]:
            sandboxes.sweep()
        log.info("stopping")


def _prepare_process() -> int:
    """Returns a descriptor that is readable once the server has been told to stop."""
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A command that waits on the gate waits for the GIL too, by default for up to 5 ms each time.
    sys.setswitchinterval(0.0005)
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # Sent when a command opens a file that publish has leased.
    stop_requested, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_up)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda *_: None)
    return stop_requested


def _open_database(path: Path) -> Database:
    try:
        return Database(path)
    except (sqlite3.DatabaseError, OSError) as error:
        raise InvalidConfigurationError(
            f"Cannot open {path}: {error}", hint="Name a new file as storage.db_path, or restore this one."
        ) from None
