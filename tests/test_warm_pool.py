import os
import re
import urllib.request

import psutil
import pytest

import agentfense_client as af
from tests.harness import Harness, output
from tests.server_process import wait_until

pytestmark = [pytest.mark.every_runtime, pytest.mark.any_image]

PROBE = """pwd; ls -A . /tmp ~ /dev/shm; env | sort
grep -E '^(Cap|NoNew|Seccomp|Uid)' /proc/self/status
awk '{print $2, substr($4, 1, 2)}' /proc/mounts | sort; touch /tmp/left ~/left /dev/shm/left"""


@pytest.fixture
def pooled(own_server):
    return Harness(own_server({"runtime": {"warm_sandboxes": 2, "docker": {"warm_sandboxes": 2}}}))


def warm_count(server):
    metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{server.rest}/metrics"
    )
    return float(re.search(r"^agentfense_warm_sandboxes (.*)", metrics.read().decode(), re.MULTILINE)[1])


def cgroup_of(sandbox):
    return [
        event.details["cgroup"] for event in sandbox.client.audit(sandbox.id) if "cgroup" in event.details
    ][-1]


@pytest.mark.cgroup_v2
def test_a_warm_sandbox_is_like_a_cold_one_and_is_never_used_twice(pooled):
    seen, names = [], []
    for _ in range(4):
        sandbox = pooled.own_sandbox({"a": "1", ".env": "2"}, "agent-safe")
        seen.append((output(sandbox, PROBE), sandbox.info.guarantees))
        assert [each.path for each in sandbox.run("(echo > a) 2>/dev/null; true").denials] == ["/workspace/a"]
        names.append(cgroup_of(sandbox))
        sandbox.destroy()
        wait_until(lambda: warm_count(pooled.server) == 2, 120)
    assert seen == seen[:1] * 4 and len(set(names)) == 4
    assert [name.startswith("warm") for name in names] == [False, True, True, True]


def test_other_limits_get_no_berth_of_the_usual_ones(pooled):
    pooled.own_sandbox()
    wait_until(lambda: warm_count(pooled.server) == 2, 60)
    small = pooled.own_sandbox(resources=af.ResourceLimits(pids_limit=50))
    assert small.info.guarantees["pids"] == "50" and not cgroup_of(small).startswith("warm")


@pytest.mark.bubblewrap_only
def test_the_pool_is_bounded_and_passes_over_the_dead(pooled):
    for pids in range(96, 107):
        pooled.own_sandbox(resources=af.ResourceLimits(pids_limit=pids)).destroy()

    def first_processes():
        return [each for each in pooled.server.descendants() if each.name() == "cat"]

    def is_settled():
        try:
            return warm_count(pooled.server) == len(first_processes()) == 16
        except psutil.NoSuchProcess:
            return False

    wait_until(is_settled)
    for process in (victims := first_processes()):
        process.kill()
    psutil.wait_procs(victims, 10)
    assert output(pooled.own_sandbox(resources=af.ResourceLimits(pids_limit=106)), "echo alive") == "alive\n"


@pytest.mark.bubblewrap_only
def test_only_so_many_shells_wait_and_all_sandboxes_answer(own_server):
    harness = Harness(own_server({"runtime": {"warm_sandboxes": 0}}, prefix=["prlimit", "--nofile=256:256"]))
    sandboxes = [harness.own_sandbox() for _ in range(20)]
    assert [output(each, f"echo {number}") for number, each in enumerate(sandboxes * 2)] == [
        f"{n}\n" for n in range(40)
    ]


@pytest.mark.bubblewrap_only
def test_a_server_that_ran_out_of_descriptors_frees_all_and_answers_again(own_server):
    server = own_server({"runtime": {"warm_sandboxes": 0}})
    sandbox, process = Harness(server).own_sandbox(), psutil.Process(server.process.pid)
    usual, failures = process.rlimit(psutil.RLIMIT_NOFILE), 0
    for spare in range(30):  # So that each step of a command is the one to fail, in turn.
        used = set(map(int, os.listdir(f"/proc/{process.pid}/fd")))
        free = [number for number in range(len(used) + 30) if number not in used]
        process.rlimit(psutil.RLIMIT_NOFILE, (free[spare], usual[1]))
        try:
            sandbox.run("true")
        except af.SandboxError:
            failures += 1
        finally:
            process.rlimit(psutil.RLIMIT_NOFILE, usual)
        assert output(sandbox, "echo alive") == "alive\n"
        sandbox.stop()
        wait_until(lambda: server.sandbox_cgroups() == server.sandbox_descriptors() == [])
        sandbox.start()
    assert 0 < failures < 30
    server.stop(log_is_clean=False)
