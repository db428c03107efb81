"""Our own client, the command line and REST, on small and large inputs."""

import http.client
import itertools
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import agentfense_client as af
from bench.docker import docker_rows
from bench.neighbours import neighbour_rows
from bench.network import network_rows
from bench.review import review_rows
from bench.timing import Milliseconds, compare, seconds
from tests.docker_engine import IMAGES, DockerEngine
from tests.server_process import ServerProcess

CLI = str(Path(sys.executable).with_name("agentfense"))
LARGE_BYTES = 256 << 20


def process(*command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return seconds(lambda: subprocess.run(command, check=True, **quiet | options))


class ClientBench:
    def __init__(self, bench):
        self.bench, self.endpoint = bench, bench.endpoint
        self.client = af.SandboxClient(bench.endpoint)
        self.small = Path(__file__).parents[1] / "examples/shop"
        self.large_file = bench.scratch / "large"
        self.large_file.mkdir()
        (self.large_file / "data").write_bytes(os.urandom(LARGE_BYTES))
        self._numbers = itertools.count()

    def cli(self, *arguments, **options):
        return process(CLI, "--endpoint", self.endpoint, *arguments, **options)

    def new_folder(self):
        return self.bench.scratch / f"out{next(self._numbers)}"

    def inputs(self):
        return {"3 files": self.small, "the tree": self.bench.tree, "one 256 MiB file": self.large_file}

    def against_cp(self, what, work, folder, target=None):
        """Nothing is removed between turns: on ext4, fresh removals slow the next creations severalfold."""
        return compare(
            what, work, "`cp -r`", lambda: process("cp", "-r", folder, self.new_folder()), target, turns=5
        )

    def client_commands(self):
        sandbox = af.Sandbox.connect(self.bench.sandbox.id, self.endpoint)
        yield self.bench.against_one_shot(
            'client `run("true")`', lambda: seconds(lambda: sandbox.run("true")), 0.6
        )
        flood = f"head -c {LARGE_BYTES} /dev/zero"

        def stream():
            for _ in sandbox.stream(flood):
                pass

        def feed():
            with (self.large_file / "data").open("rb") as file:
                sandbox.exec("cat > /dev/null", file)

        for what, work in (("client, 256 MiB of output", stream), ("client, 256 MiB of stdin", feed)):
            yield compare(
                what,
                lambda work=work: seconds(work),
                "a local pipe",
                lambda: process("sh", "-c", f"{flood} | cat"),
                None,
                turns=5,
            )

    def client_transfers(self):
        for name, folder in self.inputs().items():
            made = []

            def upload(folder=folder, made=made):
                return seconds(
                    lambda: made.append(af.Sandbox.from_local(folder, "development", endpoint=self.endpoint))
                )

            def again(folder=folder, made=made):
                return seconds(lambda: self.client.upload_folder(made[0].codebase_id, folder))

            def download(made=made):
                return seconds(lambda: self.client.download_folder(made[0].codebase_id, self.new_folder()))

            yield self.against_cp(
                f"client `from_local`, {name}", upload, folder, 3 if name == "the tree" else None
            )
            yield self.against_cp(f"client upload with no change, {name}", again, folder)
            yield self.against_cp(f"client download, {name}", download, folder)

    def rest(self):
        connection = http.client.HTTPConnection(self.bench.server.rest)

        def run():
            connection.request("POST", f"/v1/sandboxes/{self.bench.sandbox.id}/exec", b'{"command": "true"}')
            assert json.load(connection.getresponse())["exitCode"] == 0

        yield self.bench.against_one_shot("REST `exec`", lambda: seconds(run), None)

    def neighbours(self):
        return neighbour_rows(self.endpoint, self.small)

    def network(self):
        (folder := self.new_folder()).mkdir()
        return network_rows(folder, self.small)

    def review(self):
        return review_rows(self.endpoint, self.new_folder)

    def docker(self):
        with closing(DockerEngine()) as engine:
            (folder := self.new_folder()).mkdir()
            server = ServerProcess(folder, environment={"DOCKER_HOST": engine.host})
            try:
                for name, image in IMAGES.items():
                    engine.load(name)
                    yield from docker_rows(engine, server.endpoint, name, image, self.small)
            finally:
                server.stop()

    def command_line(self):
        def floor():
            return process(sys.executable, "-c", "import grpc")

        sandbox = self.bench.sandbox
        for what, work, target in (
            (
                "`import agentfense_client`",
                lambda: process(sys.executable, "-c", "import agentfense_client"),
                None,
            ),
            ("`agentfense --version`", lambda: self.cli("--version"), None),
            ("`agentfense exec`", lambda: self.cli("exec", sandbox.id, "true"), None),
            ("`agentfense run`, 3 files", lambda: self.cli("run", self.small, "true"), Milliseconds(250)),
        ):
            yield compare(what, work, "`import grpc`", floor, target, turns=15)
        for name, folder in self.inputs().items():
            codebase = self.client.create_codebase("bench", "bench").id
            self.client.upload_folder(codebase, folder)
            yield self.against_cp(
                f"`agentfense codebase create`, {name}",
                lambda f=folder: self.cli("codebase", "create", f),
                folder,
            )
            yield self.against_cp(
                f"`agentfense cp` out, {name}",
                lambda c=codebase: self.cli("cp", f"{c}:", self.new_folder()),
                folder,
            )
