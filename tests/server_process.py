"""Starts the real server for tests and benchmarks, and checks that it leaves nothing behind."""

import glob
import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from agentfense_proto.errors import HostCapabilityError
from agentfense_runtimes.host_cgroup import cgroup_of

CHECKOUT = Path(__file__).parents[1]
SERVER = str(CHECKOUT / "bin" / "agentfense-server")


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class ServerProcess:
    def __init__(
        self, folder, config=None, data=None, environment=None, prefix=(), program=SERVER, host="127.0.0.1"
    ):
        self._host = host
        self._prefix, self._program = prefix, program
        self.engine = self.image = None
        # Unless a test names an engine, the server must not find one that the machine may have.
        self._environment = {
            "SERVER_SECRET": "s3cret",
            "DOCKER_HOST": f"unix://{folder}/none",
            **(environment or {}),
        }
        self.data = data or folder / "data"
        self._config, self._log = folder / "config.yaml", folder / "server.log"
        self._config.write_text(json.dumps(config or {}))
        self.start()

    def start(self):
        command = [
            self._program,
            "--grpc-addr",
            f"{self._host}:0",
            "--http-addr",
            f"{self._host}:0",
            "--data-dir",
            self.data,
            "--config",
            self._config,
        ]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *command], stderr=log, env={**os.environ, **self._environment}
            )
        wait_until(lambda: "serving gRPC" in self.log() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log()
        self.endpoint, self.rest, self.instance = re.search(
            r"gRPC on (\S+), REST on (\S+), as instance (\w+)", self.log()
        ).groups()
        self.cgroups = self._own_cgroup_folders()

    def use_docker(self, engine, image):
        self.engine, self.image = engine, image

    def containers(self, **options):
        filters = {"label": f"agentfense.instance={self.instance}"}
        return (
            self.engine.client.containers.list(
                **{"all": True, **options}, filters=filters, ignore_removed=True
            )
            if self.engine
            else []
        )

    def log(self):
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def sandbox_cgroups(self):
        parents = [*self.cgroups]
        for container in self.containers(all=False):
            with suppress(OSError, HostCapabilityError):  # It is just going.
                parents += map(Path, set(cgroup_of(container.attrs["State"]["Pid"]).folders.values()))
        return [Path(child) for folder in parents for child in glob.glob(f"{folder}/sb_*")]

    def sandbox_descriptors(self):
        """The kinds that only sandboxes need. A detached mount shows as a path from its own root."""
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return [
            target
            for target in targets
            if target in ("/", "/tree") or re.search("seccomp|pidfd|/run/|/cgroup/", target)
        ]

    def kill(self):
        descendants = self.descendants()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(_is_alive, descendants)))

    def stop(self, *, log_is_clean=True):
        descendants = self.descendants()
        (descendants[0] if "--fork" in self._prefix else self.process).send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log()
        assert ("Traceback" not in self.log()) == log_is_clean, self.log()
        assert not [process for process in descendants if _is_alive(process)]
        assert self.containers() == []
        assert not [folder for folder in self.cgroups if folder.exists()]
        assert f"{self.data}/" not in Path("/proc/self/mountinfo").read_text()

    def _own_cgroup_folders(self):
        own = cgroup_of(self.process.pid)
        folders = [Path(folder) for folder in set(own.child(f"agentfense-{self.instance}").folders.values())]
        assert all(folder.is_dir() for folder in folders)
        return folders


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
