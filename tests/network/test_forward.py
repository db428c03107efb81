import asyncio
import random
import shlex
import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentfense_client as af
from tests.client.test_cli import CLI
from tests.harness import Harness
from tests.network.conftest import refusal
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime

REVERSER = """
import socket, sys
server = socket.create_server((sys.argv[1], 7000), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
print("up", flush=True)
while True:
    with server.accept()[0] as connection:
        connection.sendall(connection.makefile("rb").read()[::-1])
"""


def serving(sandbox, host="127.0.0.1"):
    assert sandbox.start_command(f"python3 -c {shlex.quote(REVERSER)} {host}").read_output(30).stdout
    return sandbox


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_bytes_go_both_ways_with_no_profile(online):
    messages = [random.Random(size).randbytes(size) for size in (0, 1, 70_000, 5 << 20)]
    with serving(online(None)).forward(7000) as forwarding, ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda data: exchange(forwarding.port, data), messages)
        assert list(answers) == [data[::-1] for data in messages]
    with pytest.raises(ConnectionRefusedError):
        exchange(forwarding.port, b"")


def test_the_asynchronous_client(harness, online):
    async def ask(identifier):
        async with (
            af.AsyncSandboxClient(harness.server.endpoint) as client,
            await client.forward(identifier, 7000) as way,
        ):
            return exchange(way.port, b"ab")

    assert asyncio.run(ask(serving(online(None)).id)) == b"ba"


def test_an_idle_connection_does_not_hold_up_the_servers_stop(own_server):
    server = own_server({"server": {"drain_timeout": "1h"}})
    sandbox = serving(Harness(server).own_sandbox())
    with sandbox.forward(7000) as forwarding, socket.create_connection(("127.0.0.1", forwarding.port)):
        wait_until(lambda: any(event.kind == "forward" for event in sandbox.client.audit()))
        server.stop()
    assert server.process.returncode == 0


def test_failures_are_told(online):
    sandbox, failures = online(None), []
    with sandbox.client.forward(sandbox.id, 7000, on_error=failures.append) as forwarding:
        with (
            socket.create_connection(("127.0.0.1", forwarding.port)) as connection,
            pytest.raises(ConnectionResetError),
        ):
            connection.recv(1)
        assert [(type(each), each.port) for each in failures] == [(af.PortUnreachableError, 7000)]
        refusal(af.InvalidConfigurationError, sandbox.forward, 7000, forwarding.port)
    refusal(af.InvalidConfigurationError, sandbox.forward, 70_000)
    refusal(af.SandboxNotRunningError, sandbox.stop().forward, 7000)


def test_the_command_line(harness, online):
    sandbox = online(None, files={"page": "inside"})
    server = sandbox.start_command("python3 -u -m http.server 8000")
    wait_until(lambda: server.read_output(1).stdout)
    command = [CLI, "--endpoint", harness.server.endpoint, "forward", "--local-port", "0", sandbox.id, "8000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://{process.stdout.readline().strip()}/page"
            assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read() == b"inside"
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
