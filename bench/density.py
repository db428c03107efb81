"""2,000 sandboxes at once."""

import random
import time
from pathlib import Path

import psutil
from agentfense import Sandbox

from bench.setting import SMALL, against_one_shot
from bench.timing import Figure, compare, seconds

COUNT = 2000
_JUST_USED = 250
_IDLE_SECONDS = 30
_TAKEN = (
    "AnonPages",
    "Shmem",
    "Slab",
    "PageTables",
    "Percpu",
    "VmallocUsed",
)  # The last has the kernel's stacks.


def rows(setting):
    with setting.server() as crowded, setting.server() as empty:
        one, alone = (
            Sandbox.from_local(str(SMALL), preset="development", endpoint=each.endpoint)
            for each in (crowded, empty)
        )
        client, server, before, others = one._client, psutil.Process(crowded.process.pid), _memory(), []
        for count in range(1, COUNT):
            others.append(
                client.start_sandbox(client.create_sandbox(one.codebase_id, one.info.permissions).id).id
            )
            client.exec(others[-1], "true")
            if count == _JUST_USED:
                yield Figure(
                    "a sandbox that has just run a command", (_memory() - before) / count / 1e6, "MB", None
                )
        time.sleep(45)  # Until the shells that wait have been dismissed.
        yield Figure(
            "an idle sandbox, with the kernel's and the server's share",
            (_memory() - before) / COUNT / 1e6,
            "MB",
            1.5,
        )
        used = _cpu_seconds(server)
        time.sleep(_IDLE_SECONDS)
        yield Figure(
            f"CPU with {COUNT:,} idle",
            (_cpu_seconds(server) - used) / _IDLE_SECONDS * 100,
            "% of a core",
            0.5,
        )
        yield compare(
            f'`run("true")` beside {COUNT:,}',
            lambda: seconds(lambda: one.run("true")),
            "on an empty server",
            lambda: seconds(lambda: alone.run("true")),
            1.2,
            turns=15,
            each_turn=50,
        )
        random.Random(0).shuffle(others)
        unasked = iter(others)
        yield against_one_shot(
            "the first command after 30 s idle",
            lambda: seconds(lambda: client.exec(next(unasked), "true")),
            None,
            20,
        )
        silent = sum(client.exec(each, "echo $((6 * 7))").stdout != "42\n" for each in (one.id, *others))
        yield Figure(f"sandboxes of {COUNT:,} that do not answer", silent, "", 0)


def _memory():
    """Of the whole machine, which must be quiet."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) * 1024 for words in lines if words[0][:-1] in _TAKEN)


def _cpu_seconds(server):
    return sum(sum(each.cpu_times()[:2]) for each in (server, *server.children(recursive=True)))
