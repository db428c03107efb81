"""Starts the real server for tests and benchmarks, and checks that it leaves nothing behind."""

import hashlib
import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from agentfense_runtimes.host_cgroup import own_cgroup

CHECKOUT = Path(__file__).parents[1]
SERVER = str(CHECKOUT / "bin" / "agentfense-server")


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class ServerProcess:
    def __init__(self, folder, config=None, data=None):
        self.data = data or folder / "data"
        self._config, self._log = folder / "config.yaml", folder / "server.log"
        self._config.write_text(json.dumps(config or {}))
        self.start()

    def start(self):
        command = [SERVER, "--grpc-addr", "127.0.0.1:0", "--data-dir", self.data, "--config", self._config]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stderr=log, env={**os.environ, "SERVER_SECRET": "s3cret"}
            )
        wait_until(lambda: "serving gRPC" in self.log() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log()
        self.endpoint = re.search(r"serving gRPC on (\S+),", self.log())[1]
        self._cgroups = self._own_cgroup_folders()

    def log(self):
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def sandbox_cgroups(self):
        return [child for folder in self._cgroups for child in folder.iterdir() if child.is_dir()]

    def sandbox_descriptors(self):
        """The kinds that only sandboxes need. A detached mount shows as a path from its own root."""
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return [
            target
            for target in targets
            if target in ("/", "/tree") or re.search("seccomp|pidfd|/run/", target)
        ]

    def kill(self):
        descendants = self.descendants()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(_is_alive, descendants)))

    def stop(self, *, log_is_clean=True):
        descendants = self.descendants()
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log()
        assert ("Traceback" not in self.log()) == log_is_clean, self.log()
        assert not [process for process in descendants if _is_alive(process)]
        assert not [folder for folder in self._cgroups if folder.exists()]
        assert f"{self.data}/" not in Path("/proc/self/mountinfo").read_text()

    def _own_cgroup_folders(self):
        name = f"agentfense-{hashlib.sha256(bytes(self.data.resolve())).hexdigest()[:12]}"
        own = own_cgroup(self.process.pid)
        folders = [Path(folder) for folder in set(own.child(name).folders.values())]
        assert all(folder.is_dir() for folder in folders)
        return folders


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
