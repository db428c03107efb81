"""Streams and whole trees, to and from the server."""

import os
import sys
from collections import deque

import agentfense

import agentfense_client as af
from bench.setting import CLI, SMALL, TREES, USUAL, bare_server, process
from bench.timing import Milliseconds, compare, seconds


def rows(setting):
    with setting.server() as server, bare_server() as bare:
        yield from _streams(server.endpoint, bare)

        def sdk_upload(endpoint):
            return lambda: seconds(
                lambda: agentfense.Sandbox.from_local(str(USUAL), preset="development", endpoint=endpoint)
            )

        yield compare(
            "`from_local`, Django",
            sdk_upload(server.endpoint),
            "a bare gRPC server",
            sdk_upload(bare),
            1.6,
            turns=7,
        )
        for name, tree in TREES.items():
            yield from _trees(setting, server.endpoint, name, tree)
        yield compare(
            "`agentfense run`, 3 files",
            lambda: process(CLI, "--endpoint", server.endpoint, "run", SMALL, "true"),
            "`import grpc`",
            lambda: process(sys.executable, "-c", "import grpc"),
            Milliseconds(250),
            turns=15,
        )


def _streams(endpoint, bare):
    sandbox, other = (af.Sandbox.from_local(SMALL, "development", endpoint=endpoint) for _ in range(2))
    ours, nowhere = map(agentfense.SandboxClient, (endpoint, bare))
    for size in (32 << 20, 320 << 20):
        data = os.urandom(size)
        for what, work in (
            (
                "streamed output",
                lambda client, size=size: deque(
                    client.exec_stream(
                        sandbox.id,
                        f"f() {{ dd if=/dev/zero bs=1M count=$(($1 >> 20)) status=none; }}; f {size}",
                    ),
                    0,
                ),
            ),
            ("upload", lambda client, data=data: client.upload_file(other.codebase_id, str(len(data)), data)),
            ("download", lambda client, size=size: client.download_file(other.codebase_id, str(size))),
        ):
            yield compare(
                f"{what}, {size >> 20} MiB",
                lambda work=work: seconds(lambda: work(ours)),
                "a bare gRPC stream",
                lambda work=work: seconds(lambda: work(nowhere)),
                round(1 / 0.7, 2),
                turns=15 if size < 100 << 20 else 7,
            )


def _trees(setting, endpoint, name, tree):
    client, made = af.SandboxClient(endpoint), []

    def upload():
        return seconds(
            lambda: made.append(af.Sandbox.from_local(tree, "development", endpoint=endpoint).codebase_id)
        )

    yield setting.against_cp(f"client `from_local`, {name}", upload, tree, 3)
    for what, work in (
        ("client upload with no change", lambda: seconds(lambda: client.upload_folder(made[0], tree))),
        ("client download", lambda: seconds(lambda: client.download_folder(made[0], setting.new_path()))),
    ):
        yield setting.against_cp(f"{what}, {name}", work, tree)
