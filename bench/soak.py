"""`python -m bench.soak [MINUTES]`: a mixed load, under which nothing that the server holds may grow."""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil

import agentfense_client as af
from bench.setting import SMALL, Setting
from tests.mock_hosts import ADDRESS, MockHosts

ROUNDS = 10
RULES = [{"pattern": "/prices.py", "permission": "read", "ask": "write"}]


def visit(endpoint, site, long_lived, rng):
    """One sandbox's life, and a command in one that stays."""
    options = {"isolated": rng.random() < 0.5, "network": rng.choice(["none", "p"]), "endpoint": endpoint}
    preset = rng.choice(["development", "full-access", "agent-safe"])
    with af.Sandbox.from_local(SMALL, preset, RULES, **options) as sandbox:

        def in_session():
            with sandbox.session() as session:
                session.exec("cd /tmp; sleep 5 &")

        steps = [
            lambda: sandbox.run("mkdir -p output ~/d; seq 50 | (cd output; xargs touch); seq 9999 > ~/d/f"),
            lambda: sandbox.run("sleep 5", timeout=0.02),
            lambda: sandbox.run("echo > id.key"),
            lambda: sandbox.run(f"curl -s {site}/hello denied.test"),
            lambda: sandbox.run("wc", stdin=os.urandom(2 << 20)),
            lambda: next(sandbox.stream("yes")),
            lambda: sandbox.start_command("sleep 0.05").wait(),
            lambda: sandbox.run(
                "date > prices.py", grant=sandbox.grant("date > prices.py", write="prices.py")
            ),
            lambda: sandbox.write_file("output/sent", os.urandom(100_000)),
            lambda: sandbox.stop().start(),
            lambda: sandbox.fork().run("date > output/f"),
            lambda: sandbox.restore(sandbox.snapshot()),
            lambda: (sandbox.diff(), sandbox.commit()),
            in_session,
        ]
        for step in rng.choices(steps, k=8):
            with suppress(af.PermissionDeniedError, af.CommandTimeoutError, af.NotIsolatedError):
                step()
    long_lived.run(f"date > f{rng.randrange(20)}", raise_on_error=True)
    long_lived.list_files()


def holdings(server):
    process = psutil.Process(server.process.pid)
    disk = subprocess.run(["du", "-sk", "--exclude=audit.db*", server.data], capture_output=True).stdout
    return {
        "memory MiB": process.memory_info().rss >> 20,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "processes": len(server.descendants()),
        "mounts": len(Path(f"/proc/{process.pid}/mountinfo").read_text().splitlines()),
        "cgroups": sum(len(list(os.walk(folder))) for folder in server.cgroups),
        "disk KiB": int(disk.split()[0]),
    }


def main(minutes="20"):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        setting = Setting(Path(scratch))
        config = {"network": {"profiles": {"p": {"allow": [f"{ADDRESS}:*"]}}}, "logging": {"level": "info"}}
        with closing(MockHosts(setting.new_folder())) as hosts, setting.server(config) as server:
            long_lived = af.Sandbox.from_local(SMALL, "development", endpoint=server.endpoint)

            def work(seed, end):
                rng, visits = random.Random(seed), 0
                while time.monotonic() < end:
                    visit(server.endpoint, f"{ADDRESS}:{hosts.http.port}", long_lived, rng)
                    visits += 1
                return visits

            samples = []
            for number in range(ROUNDS):
                end = time.monotonic() + float(minutes) * 60 / ROUNDS
                with ThreadPoolExecutor(4) as workers:
                    visits = sum(workers.map(work, range(4 * number, 4 * number + 4), [end] * 4))
                time.sleep(2)  # For the trash to empty.
                samples.append(holdings(server))
                print(f"round {number + 1}: {visits} sandboxes, {samples[-1]}", flush=True)
    # The first rounds fill caches and pools.
    early, late = samples[1:5], samples[-3:]
    grown = [
        name
        for name in samples[0]
        if min(each[name] for each in late) > 1.1 * max(each[name] for each in early)
    ]
    sys.exit(f"These have grown: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
