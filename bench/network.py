"""The proxy and forwarded ports, against the same work done directly on loopback."""

import shlex
import subprocess
import time
from contextlib import closing

import agentfense_client as af
from bench.setting import SMALL
from bench.timing import Added, TailRow, compare, seconds
from tests.mock_hosts import ADDRESS, MockHosts

REQUESTS = """
import http.client, statistics, sys, time
address, url, keep = sys.argv[1:]
connection, times = http.client.HTTPConnection(address), []
for _ in range(200):
    started = time.perf_counter()
    connection.request("GET", url)
    assert connection.getresponse().read() == b"hello\\n"
    keep or connection.close()
    times.append(time.perf_counter() - started)
print(statistics.median(times))
"""
CURL = "curl -fsS -o /dev/null -w %{time_total}"


def outside(command):
    return float(subprocess.run(command, shell=True, env={}, check=True, capture_output=True).stdout)


def rows(setting):
    config = {"network": {"default_profile": "p", "profiles": {"p": {"allow": [f"{ADDRESS}:*"]}}}}
    with closing(MockHosts(setting.new_folder())) as hosts, setting.server(config) as server:
        yield from _rows(
            hosts, *(af.Sandbox.from_local(SMALL, "development", endpoint=server.endpoint) for _ in range(2))
        )


def _rows(hosts, quiet, busy):
    site = f"{ADDRESS}:{hosts.http.port}"

    def inside(command):
        return float(busy.run(command, raise_on_error=True).stdout)

    def against_direct(what, proxied, direct, target):
        return compare(
            what, lambda: inside(proxied), "direct loopback", lambda: outside(direct), target, turns=7
        )

    for name, size in (("256 MiB", 256 << 20), ("2.5 GiB", 2560 << 20)):
        with (hosts.files / "large").open("wb") as file:
            file.truncate(size)
        download = f"{CURL} http://{site}/large"
        yield against_direct(f"a download of {name}, HTTP", download, download, 2)
        yield against_direct("the same, CONNECT", f"{download} --proxytunnel", download, 2)
    script = f"/usr/bin/python3 -c {shlex.quote(REQUESTS)}"
    for name, keep in (("a request on a new connection", "''"), ("a request on a kept one", "keep")):
        proxied = f"{script} ${{http_proxy#http://}} http://{site}/hello {keep}"
        yield against_direct(name, proxied, f"{script} {site} /hello {keep}", Added(2))

    def sample():
        return [seconds(lambda: quiet.run("true")) for _ in range(1000)]

    for name, command in (("downloads", download), ("a flood of requests", proxied)):
        before = sample()
        running = busy.start_command(f"while :; do {command}; done > /dev/null")
        time.sleep(0.3)
        during = sample()
        running.signal("SIGKILL")
        yield TailRow(f"p99 beside {name}", "its p99 alone", 3, during, before)

    busy.run("truncate -s 256M /tmp/large")
    busy.start_command("cd /tmp; python3 -u -m http.server 8000 2> /dev/null").read_output(30)
    with (hosts.files / "large").open("wb") as file:
        file.truncate(256 << 20)
    with busy.forward(8000) as way:
        through = f"{CURL} http://{way.address}/large"
        yield compare(
            "256 MiB from a forwarded port",
            lambda: outside(through),
            "direct loopback",
            lambda: outside(download),
            None,
            turns=5,
        )
