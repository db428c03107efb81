"""A private Docker engine for tests and benchmarks, with a busybox image and a Debian one."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import docker

from tests.server_process import CHECKOUT, wait_until

CLI = "/usr/bin/docker"
IMAGES = {"busybox": "agentfense-test/busybox", "debian": "agentfense-test/debian"}


class DockerEngine:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="docker-", dir="/var/tmp"))
        self.socket = self.folder / "docker.sock"
        self.host = f"unix://{self.socket}"
        self.environment = {**os.environ, "DOCKER_HOST": self.host, "DOCKER_BUILDKIT": "0"}
        self._hierarchies = {
            line.split()[1] for line in Path("/proc/mounts").read_text().splitlines() if " cgroup" in line
        }
        self._hierarchies = {
            Path(each) for each in self._hierarchies if (Path(each) / "cgroup.procs").exists()
        }
        # The engine takes one path for all hierarchies. The longest of ours is at or beneath our own in each.
        own = max(
            (line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().splitlines()), key=len
        )
        self._parent = Path(own.removesuffix("/agentfense-host"), f"agentfense-test-{secrets.token_hex(4)}")
        steps = [*reversed(self._parent.parents[:-1]), self._parent]
        self._added = [root / step.relative_to("/") for root in self._hierarchies for step in steps]
        self._added = [path for path in self._added if not path.exists()]
        (self.folder / "daemon.json").write_text("{}")
        self.start()

    def start(self):
        command = ["dockerd", "-H", self.host, "--config-file", self.folder / "daemon.json"]
        for flag in ("data-root", "exec-root", "pidfile"):
            command += [f"--{flag}", self.folder / flag]
        command += [
            "--bridge=none",
            "--iptables=false",
            "--ip-forward=false",
            "--cgroup-parent",
            self._parent,
        ]
        command += ["--exec-opt", "native.cgroupdriver=cgroupfs"]
        with (self.folder / "log").open("a") as log:
            # In a mount namespace of its own, it can leave no mount behind.
            self.process = subprocess.Popen(
                ["unshare", "--mount", "--propagation", "slave", *command], stdout=log, stderr=log
            )
        self.client = wait_until(self._connect, 120)

    def _connect(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(self.host)

    def cli(self, *arguments, **options):
        return subprocess.run(
            [CLI, *map(str, arguments)],
            env=self.environment,
            check=True,
            capture_output=True,
            text=True,
            **options,
        ).stdout

    def load(self, name, tag=None, *changes):
        subprocess.run([CHECKOUT / "tests/make-images"], check=True)
        self.cli(
            "import",
            *(f"--change={change}" for change in changes),
            CHECKOUT / f".cache/images/{name}.tar",
            tag or IMAGES[name],
        )

    def containers(self):
        return self.client.api.containers(all=True)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def close(self):
        self.stop()
        for path in reversed(self._added):
            beneath = (
                [Path(folder) for folder, _, _ in os.walk(path, topdown=False)]
                if path.name == self._parent.name
                else [path]
            )
            for folder in beneath:
                with suppress(OSError):  # Another engine may be using the same ancestors.
                    folder.rmdir()
        shutil.rmtree(self.folder)
