"""Puts the server's parts together, and takes them apart in the opposite order."""

import fcntl
import gc
import hashlib
import logging
import os
import resource
import select
import signal
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from agentfense_policies.policy_files import Presets
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_runtimes.bubblewrap import Bubblewrap
from agentfense_runtimes.host_cgroup import server_cgroup
from agentfense_runtimes.launcher import Launcher
from agentfense_runtimes.live_sandbox import Host
from agentfense_runtimes.trash import Trash
from agentfense_runtimes.workspace.view_cache import ViewCache
from agentfense_server.codebase_service import CodebaseService
from agentfense_server.codebases import Codebases
from agentfense_server.config import Config
from agentfense_server.database import Database
from agentfense_server.host_trial import check_by_trial
from agentfense_server.sandbox_file_service import SandboxFileService
from agentfense_server.sandbox_service import SandboxService
from agentfense_server.sandboxes import Sandboxes
from agentfense_server.stored_workspace import Storage
from agentfense_server.transport import serving

log = logging.getLogger(__name__)

_DATABASE = "agentfense.db"
_LOCK = "agentfense.lock"


def serve(config: Config) -> None:
    """Returns after SIGTERM or SIGINT, once every sandbox is stopped and published."""
    presets = Presets(config.policies.preset_dirs)
    with ExitStack() as parts:
        stop_requested = _prepare_process()
        data = parts.enter_context(_data_folder(config.storage.data_dir))
        database = parts.enter_context(closing(_open_database(data / _DATABASE)))
        cgroup = parts.enter_context(
            server_cgroup(f"agentfense-{hashlib.sha256(bytes(data)).hexdigest()[:12]}")
        )
        trash = parts.enter_context(closing(Trash(data / "trash")))
        for rebuilt in ("etc", "trial"):
            trash.discard(data / rebuilt)
        uid = config.runtime.uid
        runtime = Bubblewrap(config.runtime.bwrap_path, data / "etc", uid)
        host = Host(runtime, parts.enter_context(closing(Launcher())), cgroup, uid, config.runtime.gate)
        check_by_trial(host, database, data / "trial")
        trash.discard(data / "trial")

        codebases = Codebases(database, data / "codebases", trash, config.storage.max_file_size)
        storage = Storage(database, ViewCache(data / "views", trash), trash, data / "sandboxes", uid)
        sandboxes = Sandboxes(host, storage, codebases)
        parts.callback(sandboxes.stop_all)  # Again, for a start that was under way at the first.
        services = (
            CodebaseService(codebases, sandboxes),
            SandboxService(sandboxes, config, presets),
            SandboxFileService(sandboxes),
        )
        address = parts.enter_context(serving(config.server.grpc_addr, services, sandboxes.stop_all))
        # A codebase is a great many small tuples with no cycles, which the collector would keep visiting.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("serving gRPC on %s, with data in %s", address, data)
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


@contextmanager
def _data_folder(path: Path) -> Iterator[Path]:
    data = path.resolve()
    try:
        data.mkdir(parents=True, exist_ok=True)
        # The server makes the folder private, and removes what it finds under its own names.
        if not (data / _LOCK).exists() and {entry.name for entry in data.iterdir()} - {"lost+found"}:
            raise InvalidConfigurationError(
                f"The data folder {data} holds files that are not the server's",
                hint="Pass an empty or new folder as --data-dir.",
            )
        os.chown(data, 0, 0)
        data.chmod(0o700)
        lock = (data / _LOCK).open("a")
    except OSError as error:
        raise InvalidConfigurationError(
            f"Cannot use the data folder {data}: {error.strerror}", hint="Pass another as --data-dir."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidConfigurationError(
                f"Another server is using the data folder {data}", hint="Stop it, or pass another --data-dir."
            ) from None
        yield data


def _open_database(path: Path) -> Database:
    try:
        return Database(path)
    except sqlite3.DatabaseError as error:
        raise InvalidConfigurationError(
            f"Cannot open {path}: {error}", hint="Restore it from a backup."
        ) from None
