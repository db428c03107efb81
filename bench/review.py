"""Diffs, commits, snapshots and forks, on a small and a large tree."""

import itertools
import os
import random

import agentfense_client as af
from bench.timing import compare, seconds

SIZES = (3_000, 100_000)
INSTALL = """python3 -c '
import os
for package in range(1000):
    os.makedirs(f"installed/{package}")
    for module in range(30):
        open(f"installed/{package}/{module}.py", "w").write(f"{package} {module}\\n" * 20)'"""


def made_up_tree(folder, count):
    rng = random.Random(count)
    for number in range(count):
        file = folder / f"p{number // 1000}/m{number // 20 % 50}/f{number % 20}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"x{line} = {rng.random()}\n" for line in range(rng.randint(1, 40))))
    return folder


def rows(setting):
    with setting.server() as server:
        yield from _rows(server.endpoint, setting.new_folder)


def _rows(endpoint, new_folder):
    small, large = [
        af.Sandbox.from_local(
            made_up_tree(new_folder(), size), "development", endpoint=endpoint, isolated=True
        )
        for size in SIZES
    ]
    os.sync()  # Or the first row would be timed while the kernel writes these trees out.
    numbers = itertools.count()

    def after_edits(sandbox, work):
        sandbox.run(f"for n in $(seq 10); do echo {next(numbers)} >> p1/m$n/f1.py; done", raise_on_error=True)
        return seconds(lambda: work(sandbox))

    for name, target in (("diff", 1.3), ("snapshot", None), ("commit", None)):
        work = getattr(af.Sandbox, name)
        yield compare(
            f"`{name}()` of ten edits, 100,000 files",
            lambda work=work: after_edits(large, work),
            "the same, 3,000 files",
            lambda work=work: after_edits(small, work),
            target,
            turns=21,
        )

    def first_result(sandbox, make):
        made = []
        taken = seconds(lambda: made.append(make().id) or sandbox.client.exec(made[0], "true"))
        sandbox.client.destroy_sandbox(made[0])
        return taken

    def plain_start(sandbox):
        client, rules = sandbox.client, sandbox.info.permissions
        return first_result(
            sandbox, lambda: client.start_sandbox(client.create_sandbox(sandbox.codebase_id, rules).id)
        )

    def start_after_a_change():
        large.client.upload_file(large.codebase_id, "p0/m0/f0.py", b"%d" % next(numbers))
        return plain_start(large)

    yield compare(
        "a start after a one-file change, 100,000 files",
        start_after_a_change,
        "a start with no change",
        lambda: plain_start(large),
        2,
        turns=21,
    )
    for size, base, place in (
        (3_000, small, "the workspace"),
        (100_000, large, "the workspace"),
        (3_000, small, "$HOME"),
    ):
        parent = base.fork()
        parent.run(("cd; " if place == "$HOME" else "") + INSTALL, timeout=600, raise_on_error=True)
        snapshot = parent.snapshot()
        yield compare(
            f"a fork with 30,000 files installed in {place}, {size:,} files",
            lambda parent=parent, snapshot=snapshot: first_result(parent, lambda: parent.fork(snapshot)),
            "a plain start",
            lambda parent=parent: plain_start(parent),
            2,
            turns=21,
        )
