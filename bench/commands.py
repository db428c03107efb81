"""Commands and starts through the published SDK."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

from agentfense import Sandbox, SandboxClient, get_preset

import agentfense_client as af
from bench.setting import ONE_SHOT, USUAL, against_one_shot, bare_server, one_shot_bwrap
from bench.timing import compare, seconds

_BUSY_SECONDS = 2
_RULES = get_preset("development")


def rows(setting):
    with setting.server() as server, bare_server() as bare:
        made = af.Sandbox.from_local(USUAL, "development", endpoint=server.endpoint)
        sandbox, nowhere = Sandbox.connect(made.id, server.endpoint), SandboxClient(bare)
        yield against_one_shot(
            "the floor: a call to a bare gRPC server", lambda: seconds(lambda: nowhere.exec("", "true")), None
        )
        yield against_one_shot('`run("true")`', lambda: seconds(lambda: sandbox.run("true")), 0.25)
        with sandbox.session() as session:
            yield against_one_shot(
                "`true` in a shell session", lambda: seconds(lambda: session.exec("true")), 0.2
            )
        yield _first_result("the floor: three calls to a bare gRPC server", nowhere, "", None)
        yield from _starts(SandboxClient(server.endpoint), made.codebase_id)
        yield _throughput(server.endpoint, made.codebase_id)
        sandbox.run("mkdir many && cd many && seq 30000 | xargs touch", raise_on_error=True)
        yield against_one_shot(
            '`run("true")` after it wrote 30,000 files', lambda: seconds(lambda: sandbox.run("true")), 0.25
        )


def _cycle(client, codebase_id):
    """The seconds to a first result, and those that the destroy then takes."""
    began = time.perf_counter()
    sandbox_id = client.create_sandbox(codebase_id, _RULES).id
    client.start_sandbox(sandbox_id)
    assert client.exec(sandbox_id, "true").exit_code == 0
    return time.perf_counter() - began, seconds(lambda: client.destroy_sandbox(sandbox_id))


def _first_result(what, client, codebase_id, target):
    def after_a_pause(work):
        """The pool fills meanwhile. Caches also go cold, so the baseline gets the same pause."""
        time.sleep(0.05)
        return work()

    work, baseline = (
        partial(after_a_pause, each) for each in (lambda: _cycle(client, codebase_id)[0], one_shot_bwrap)
    )
    return compare(f"{what}, 50 ms apart", work, ONE_SHOT, baseline, target, turns=7, each_turn=10)


def _starts(client, codebase_id):
    yield _first_result("create, start, first result", client, codebase_id, 1)
    yield against_one_shot(
        "the same, then destroy, back to back", lambda: sum(_cycle(client, codebase_id)), 2.5, 40
    )


def _throughput(endpoint, codebase_id):
    with ExitStack() as held:

        def workers(count, *arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            command = [sys.executable, "-m", "bench.commands", *arguments]
            return [held.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]

        def seconds_for_each(team):
            for worker in team:
                worker.stdin.write("\n")
            return _BUSY_SECONDS / sum(int(worker.stdout.readline()) for worker in team)

        clients, plain = workers(8, endpoint, codebase_id), workers(os.cpu_count())
        return compare(
            "time for each command, 8 clients",
            lambda: seconds_for_each(clients),
            f"{ONE_SHOT}s on all cores",
            lambda: seconds_for_each(plain),
            1 / 2.5,
            turns=3,
        )


def _work(endpoint=None, codebase_id=None):
    """For each line of input, prints how many commands it got through."""
    sandbox = endpoint and Sandbox.from_codebase(codebase_id, preset="development", endpoint=endpoint)
    for _ in sys.stdin:
        count, end = 0, time.monotonic() + _BUSY_SECONDS
        while time.monotonic() < end:
            sandbox.run("true") if sandbox else one_shot_bwrap()
            count += 1
        print(count, flush=True)
    if sandbox:
        sandbox.destroy()


if __name__ == "__main__":
    _work(*sys.argv[1:])
