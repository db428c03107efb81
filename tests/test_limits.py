import agentfense
import pytest
from agentfense import ResourceLimits

from tests.harness import Harness, output, programs
from tests.server_process import wait_until

pytestmark = [pytest.mark.cgroup_v2, pytest.mark.every_runtime]

MEBIBYTE = 1 << 20
HOG = "python3 -S -c 'bytes(1).join([b\"x\" * (300 << 20)] * 2)'"


def limits_in_force(harness, sandbox):
    """Read from the kernel, so that nothing greedy runs in a sandbox that is not confined."""
    files = [
        file
        for group in harness.server.sandbox_cgroups()
        if group.name.startswith(sandbox.id)
        for file in group.iterdir()
    ]
    wanted = ("memory.max", "memory.limit_in_bytes", "memory.swap.max", "memory.memsw.limit_in_bytes")
    wanted += ("pids.max", "cpu.shares", "cpu.weight")
    values = {file.name: file.read_text().strip() for file in files if file.name in wanted}
    with sandbox.session() as session:
        session.exec("true")
        members = [file.parent / "cgroup.procs" for file in files if file.name == "pids.max"]
        assert any(procs.read_text() for group in members for procs in group.parent.glob("*/cgroup.procs"))
    return values


def limited(harness, memory=64 * MEBIBYTE, pids=64, **more):
    sandbox = harness.sandbox(resources=ResourceLimits(memory_bytes=memory, pids_limit=pids, **more))
    values = limits_in_force(harness, sandbox)
    assert values.get("memory.max", values.get("memory.limit_in_bytes")) == str(memory)
    assert values.get("memory.swap.max") == "0" or values["memory.memsw.limit_in_bytes"] == str(memory)
    assert values["pids.max"] == str(pids)
    return sandbox


def test_a_memory_hog_is_killed(harness):
    sandbox = limited(harness)
    with pytest.raises(agentfense.ResourceLimitExceededError, match="memory limit"):
        sandbox.run(HOG)
    error = harness.error("Exec", sandbox_id=sandbox.id, command=f"echo before; {HOG}")
    assert (error.resource_type, error.limit, error.exit_code) == ("memory", str(64 * MEBIBYTE), 137)
    assert error.stdout == "before\n"


def test_only_a_kill_during_a_failed_command_is_an_error(harness):
    sandbox = limited(harness)
    assert sandbox.run(f"{HOG}; true").exit_code == 0
    assert sandbox.run("kill -9 $$").exit_code == 137


def test_a_session_outlives_its_memory_hog(harness):
    with limited(harness).session() as session:
        with pytest.raises(agentfense.ResourceLimitExceededError):
            session.exec(f"X=kept; {HOG}")
        assert session.exec("echo $X; false").stdout == "kept\n"


def test_shared_memory_cannot_wedge_a_sandbox(harness):
    sandbox = limited(harness)
    assert "No space left" in sandbox.run("head -c 200M /dev/zero > /dev/shm/x").stderr
    assert output(sandbox, "rm /dev/shm/x && echo freed") == "freed\n"


def test_files_in_tmp_do_not_count_as_memory(harness):
    assert (
        output(limited(harness), "head -c 150M /dev/zero > /tmp/x && stat -c %s /tmp/x")
        == f"{150 * MEBIBYTE}\n"
    )


@pytest.mark.parametrize("pids", [8, 64])
@pytest.mark.any_image
def test_a_refused_fork_is_an_error_and_frees_its_pids(harness, pids):
    sandbox = limited(harness, pids=pids)
    error = harness.error("Exec", sandbox_id=sandbox.id, command="sh -c 'while :; do sleep 600 & done'")
    assert (error.code, error.resource_type, error.limit) == ("resource_limit_exceeded", "pids", str(pids))
    assert programs(sandbox) == []
    assert sandbox.run("false").exit_code == 1


def test_a_fork_bomb_in_the_background_can_be_killed_from_inside(harness):
    sandbox = limited(harness, memory=256 * MEBIBYTE)
    bomb = "import os, time\nwhile True:\n try: os.fork()\n except OSError: time.sleep(0.01)"
    output(sandbox, f"python3 -S -c '{bomb}' & read -t 1 <> <(:); true")
    assert sandbox.run("kill -9 -1").exit_code == 0
    assert output(sandbox, "read -t 0.3 <> /dev/ptmx; echo $(echo alive)") == "alive\n"


def test_one_pid_is_enough_for_one_process(harness):
    assert output(harness.sandbox(resources=ResourceLimits(pids_limit=1)), "/bin/echo hi") == "hi\n"


def test_a_cpu_quota_throttles_and_raises_nothing(harness):
    sandbox = limited(harness, cpu_quota=10_000)
    result = sandbox.run("TIMEFORMAT='%R %U %S'; time timeout 1.5 sh -c 'while :; do :; done'")
    real, user, system = map(float, result.stderr.split())
    assert result.exit_code == 124
    assert (user + system) / real < 0.25


def test_cpu_shares(harness):
    values = limits_in_force(harness, limited(harness, cpu_shares=512))
    assert values.get("cpu.shares") == "512" or values["cpu.weight"] == "50"


def test_defaults_are_configurable_and_reported(own_server):
    harness = Harness(own_server({"limits": {"memory": "96m", "pids": 50}}))
    sandbox = harness.sandbox()
    assert sandbox.info.resources == ResourceLimits(
        memory_bytes=96 * MEBIBYTE, cpu_shares=1024, pids_limit=50
    )
    assert limits_in_force(harness, sandbox)["pids.max"] == "50"


@pytest.mark.parametrize(
    "asked", [{"memory_bytes": 1000}, {"cpu_quota": 5}, {"pids_limit": -1}, {"cpu_shares": 1}]
)
def test_an_impossible_limit_is_refused(harness, asked):
    with pytest.raises(agentfense.InvalidConfigurationError, match=next(iter(asked))):
        harness.sandbox(resources=ResourceLimits(**asked))


@pytest.mark.bubblewrap_only
def test_a_limit_that_the_kernel_refuses_fails_the_start(own_server):
    harness = Harness(own_server({"limits": {"cpu_quota": 5}}))
    with pytest.raises(agentfense.SandboxError, match="cannot be enforced"):
        harness.sandbox()
    (info,) = harness.client.list_sandboxes()
    assert info.status.value == "error"
    assert harness.error("Exec", sandbox_id=info.id, command="true").current_status == "error"
    wait_until(lambda: harness.server.sandbox_cgroups() == [])


def test_system_v_objects_cannot_wedge_a_sandbox(harness):
    sandbox = limited(harness)
    script = """
import ctypes
c = ctypes.CDLL(None)
while (queue := c.msgget(0, 0o600)) >= 0:
    while c.msgsnd(queue, (1).to_bytes(8, "little"), 0, 0o4000) == 0: pass
while c.semget(0, 1000, 0o600) >= 0: pass
"""
    assert sandbox.exec("python3 -S -", script).exit_code == 0
    assert output(sandbox, "python3 -S -c 'print(len(bytes(20 << 20).upper()))'") == f"{20 << 20}\n"
