"""A quiet sandbox's p99 while another one misbehaves."""

import time
from contextlib import suppress

import agentfense_client as af
from bench.setting import SMALL
from bench.timing import TailRow, seconds

DEEP = "import os\nwhile True:\n  os.chdir('/tmp')\n  for _ in range(20000): os.makedirs('d', exist_ok=True); os.chdir('d')"
ABUSES = {
    "a fork bomb": "bomb() { bomb | bomb & }; bomb; sleep 600",
    "a memory hog": "while :; do python3 -S -c 'bytes(1).join([b\"x\" * (300 << 20)] * 2)'; done",
    "endless output": "yes",
    "a flood of gate calls": "while :; do : > /workspace/a.key; done 2>/dev/null",
    "huge sparse files": "while :; do truncate -s 8G big$((RANDOM % 50)); done",
    "a very deep tree": f'python3 -S -c "{DEEP}"',
    "a full disk": "while :; do cat /dev/zero > /tmp/junk; done",
}


def rows(setting):
    with setting.server() as server:
        yield from _rows(server.endpoint)


def _rows(endpoint):
    limits = af.ResourceLimits(memory_bytes=256 << 20, pids_limit=256, disk_bytes=200 << 20)

    def sandbox():
        return af.Sandbox.from_local(SMALL, "development", endpoint=endpoint, resources=limits)

    with sandbox() as quiet:

        def sample():
            return [seconds(lambda: quiet.run("true")) for _ in range(1000)]

        def row(name, misbehave):
            before = sample()
            with sandbox() as hostile:
                assert (hostile.info.guarantees["pids"], hostile.info.guarantees["memory"][:9]) == (
                    "256",
                    "268435456",
                )
                held = misbehave(hostile)
                time.sleep(0.3)
                during = sample()
                with suppress(AttributeError):
                    held.close()
            return TailRow(f"p99 beside {name}", "its p99 alone", 3, during, before)

        def stop_reading(hostile):
            next(stream := hostile.stream("yes"))
            return stream

        for name, command in ABUSES.items():
            yield row(name, lambda hostile, command=command: hostile.start_command(command))
        yield row("a client that stops reading", stop_reading)
