"""No sandbox hurts the rest, and none is called safe or gone unless it is."""

import secrets
import signal
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import agentfense_client as af
from agentfense_runtimes.cgroups import Cgroup, Limits
from agentfense_runtimes.disk import DiskUse, SandboxDisk
from agentfense_runtimes.guarantees import checked_guarantees
from agentfense_runtimes.host_cgroup import cgroup_folders
from agentfense_server.sandboxes.disk_watch import DiskWatch
from tests.server_process import CHECKOUT, wait_until

MEBIBYTE = 1 << 20


def start(server, **limits):
    runtime = {"runtime": "docker", "image": server.image} if server.image else {}
    options = {
        "resources": af.ResourceLimits(**limits),
        "endpoint": server.endpoint,
        "retry": af.RetryPolicy(attempts=1),
    }
    return af.Sandbox.from_local(CHECKOUT / "examples/shop", "development", **options, **runtime)


@pytest.mark.cgroup_v2
@pytest.mark.every_runtime
def test_guarantees_are_those_in_force(harness):
    sandbox = start(
        harness.server, memory_bytes=64 * MEBIBYTE, cpu_quota=50_000, pids_limit=77, disk_bytes=10**8
    )
    has_quotas = "prjquota" in Path("/proc/mounts").read_text()
    expected = {
        "memory": "67108864 bytes, swap included",
        "cpu": "50000 µs in 100 ms",
        "pids": "77",
        "network": "loopback only",
    }
    expected["disk"] = f"100000000 bytes and 1000000 files, {'project quota' if has_quotas else 'watched'}"
    assert sandbox.info.guarantees.items() >= expected.items()
    assert sandbox.stop().info.guarantees == {}


def test_a_missing_guarantee_stops_the_start(tmp_path):
    class SharesOurNetwork:
        def namespace(self, name):
            return str(Path("/proc/self/ns/net").readlink()) if name == "net" else "its own"

        def has_no_route_out(self):
            return True

    for name, value in {"memory.max": 1 << 30, "cpu.max": "max 100000", "pids.max": 10}.items():
        (tmp_path / name).write_text(str(value))
    cgroup = Cgroup(dict.fromkeys(("memory", "cpu", "pids"), str(tmp_path)), unified=True)
    with pytest.raises(af.HostCapabilityError, match="lacks its own net namespace and its CPU quota"):
        checked_guarantees(SharesOurNetwork(), cgroup, Limits(1 << 30, 5000, 1024, 10))


def test_a_listed_pid_that_is_no_process_any_more_does_not_stop_a_kill(tmp_path):
    done = threading.Event()
    heir_of_the_pid = threading.Thread(target=done.wait)
    heir_of_the_pid.start()
    try:
        with subprocess.Popen(["sleep", "20"]) as victim:
            (tmp_path / "cgroup.procs").write_text(f"{heir_of_the_pid.native_id}\n{victim.pid}\n")
            cgroup = Cgroup(dict.fromkeys(("memory", "cpu", "pids"), str(tmp_path)), unified=True)
            cgroup.send_signal(signal.SIGTERM)
    finally:
        done.set()
    assert victim.returncode == -signal.SIGTERM


@pytest.mark.skipif("freezer" not in cgroup_folders("self"), reason="only v1's freezer holds off SIGKILL")
def test_a_sandbox_that_cannot_be_emptied_is_in_quarantine_until_it_is(own_server):
    server = own_server({"sandbox": {"cleanup_interval": "200ms"}})
    sandbox = start(server)
    sandbox.run("echo 1 > a; sleep 600 &")
    sleeper = wait_until(lambda: [each for each in server.descendants() if each.name() == "sleep"])[0]
    freezer = Path(cgroup_folders("self")["freezer"], f"test-{secrets.token_hex(4)}")
    freezer.mkdir()
    try:
        (freezer / "cgroup.procs").write_text(str(sleeper.pid))
        (freezer / "freezer.state").write_text("FROZEN")
        for call in (lambda: sandbox.client.destroy_sandbox(sandbox.id), sandbox.start):
            with pytest.raises(af.SandboxQuarantinedError):
                call()
        assert (sandbox.refresh().status, sandbox.info.quarantined) == ("error", True)
        assert server.sandbox_cgroups()
    finally:
        (freezer / "freezer.state").write_text("THAWED")
        wait_until(lambda: not (freezer / "cgroup.procs").read_text())
        freezer.rmdir()
    wait_until(lambda: sandbox.client.list_sandboxes() == [])
    wait_until(lambda: server.sandbox_cgroups() == [])
    assert sandbox.client.download_file(sandbox.codebase_id, "a") == b"1\n"


# Each is bounded, so a limit that fails to hold costs the test machine little.
SLOWLY = "for i in $(seq 60); do head -c 4M /dev/zero || exit; sleep 0.05; done"


@pytest.mark.cgroup_v2
@pytest.mark.every_runtime
@pytest.mark.parametrize(
    ("command", "resource"),
    [
        (f"{SLOWLY} > junk", "disk"),
        (f"{SLOWLY} > /tmp/junk", "disk"),
        ("mkdir junk; for i in $(seq 60); do touch junk/$i-{1..100} || exit; sleep 0.05; done", "disk_files"),
    ],
)
def test_a_disk_limit_ends_in_an_error_that_removing_files_mends(harness, command, resource):
    sandbox = start(harness.server, disk_bytes=20 * MEBIBYTE, disk_files=500)
    sandbox.run("echo safe > before")
    with pytest.raises(af.ResourceLimitExceededError) as caught:
        sandbox.run(command, timeout=100)
    assert caught.value.resource_type == resource
    with pytest.raises(af.ResourceLimitExceededError):
        sandbox.run("head -c 4M /dev/zero > more")
    with pytest.raises(af.ResourceLimitExceededError):
        sandbox.write_file("/tmp/more", bytes(4 * MEBIBYTE))
    assert sandbox.run("rm -rf junk more /tmp/junk").success
    assert sandbox.run("echo > more; cat before").stdout == "safe\n"


def test_a_slow_measurement_holds_up_no_other(tmp_path):
    slow, growing = (SandboxDisk(tmp_path / name, DiskUse(MEBIBYTE, 100), 1) for name in "ab")
    began, stopped = threading.Event(), threading.Event()

    def no_pids_for_long():
        began.set()
        stopped.wait(60)
        return []

    slow.pids, slow.unmeasured, growing.stop_writers = no_pids_for_long, slow.limit, stopped.set
    with closing(DiskWatch(tmp_path, 0)) as watch:
        slow.is_in_use = growing.is_in_use = lambda: True
        watch.before_command(slow)
        assert began.wait(20)
        watch.before_command(growing)
        (growing.folder / "junk").write_bytes(bytes(2 * MEBIBYTE))
        growing.unmeasured = growing.limit
        assert stopped.wait(20)


def test_growth_that_the_disks_totals_do_not_show_is_stopped(small_disk, own_server):
    sandbox = start(own_server(data=small_disk), disk_bytes=20 * MEBIBYTE)
    (elsewhere := small_disk / "elsewhere").write_bytes(bytes(24 * MEBIBYTE))
    command = sandbox.start_command("while :; do sleep 0.1; done", timeout=60)
    # To the totals, this is a write in the sandbox and a removal elsewhere at the same moment.
    elsewhere.rename(small_disk / "sandboxes" / sandbox.id / "tmp" / "junk")
    (small_disk / "other").write_text("The totals move a little.")
    with pytest.raises(af.ResourceLimitExceededError) as caught:
        command.wait()
    assert (caught.value.resource_type, caught.value.limit) == ("disk", str(20 * MEBIBYTE))


@pytest.mark.cgroup_v2
@pytest.mark.every_runtime
def test_a_file_that_is_removed_but_open_counts(harness):
    sandbox = start(harness.server, disk_bytes=20 * MEBIBYTE)
    command = f"exec > ~/junk; rm ~/junk; {SLOWLY}"
    if sandbox.info.guarantees["disk"].endswith("project quota"):
        assert "Disk quota exceeded" in sandbox.run(command, timeout=100).stderr
    else:
        with pytest.raises(af.ResourceLimitExceededError, match="disk"):
            sandbox.run(command, timeout=100)
    assert sandbox.run("echo > more").success


@pytest.mark.cgroup_v2
def test_a_file_cannot_leave_its_quota_or_take_space_at_a_stroke(harness):
    sandbox = start(harness.server, disk_bytes=20 * MEBIBYTE)
    assert (
        sandbox.run("touch /tmp/a; chattr -p 7 /tmp/a || fallocate -l 100M /tmp/a || echo refused").stdout
        == "refused\n"
    )
    assert sandbox.run(
        "python -c \"import os; os.posix_fallocate(os.open('/tmp/a', os.O_RDWR), 0, 9999)\""
    ).success


def test_the_reserve_keeps_the_store_writable(small_disk, own_server):
    server = own_server(data=small_disk)
    greedy, neighbour = start(server), start(server)
    with pytest.raises(af.ResourceLimitExceededError, match="free space"):
        greedy.run("for i in $(seq 200); do head -c 1M /dev/zero; sleep 0.03; done > /tmp/junk")
    neighbour.client.upload_file(neighbour.codebase_id, "stored", bytes(MEBIBYTE))
    assert neighbour.run("wc -c < stored").stdout == f"{MEBIBYTE}\n"
    greedy.run("rm /tmp/junk")
    assert greedy.run("echo > a").success and neighbour.run("echo > a").success


def test_floods_leave_the_servers_memory_bounded(own_server):
    server = own_server()
    sandbox = start(server)
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    unread = sandbox.stream("yes")
    next(unread)
    sandbox.start_command("yes")
    sandbox.run("yes &")
    refused = sandbox.run("for i in $(seq 20000); do : > $i.key; done 2>/dev/null; true")
    assert len(refused.denials) == 200
    assert process.memory_info().rss - before < 120 * MEBIBYTE
    assert start(server).run("echo fine").stdout == "fine\n"
    unread.close()


def test_the_gates_work_counts_against_a_cpu_quota(own_server):
    server = own_server()
    sandbox, process = start(server, cpu_quota=10_000), psutil.Process(server.process.pid)
    sandbox.run("cd /tmp; for i in $(seq 30); do ln -s l$((i + 1)) l$i; done")
    before = sum(process.cpu_times()[:2])
    with pytest.raises(af.CommandTimeoutError):
        sandbox.run("while :; do : > /tmp/l1; done", timeout=2)
    assert sum(process.cpu_times()[:2]) - before < 0.7


def test_bystanders_live_on_when_the_reserve_is_reached(small_disk, own_server):
    server = own_server(data=small_disk)
    greedy, bystander = start(server), start(server)
    waiting = bystander.start_command("echo > /tmp/small; echo ready; sleep 600")
    waiting.read_output(10)
    with pytest.raises(af.ResourceLimitExceededError):
        greedy.run("for i in $(seq 200); do head -c 1M /dev/zero; sleep 0.05; done > /tmp/junk")
    assert not waiting.read_output(0.3).has_ended


def test_uploads_leave_room_to_delete_them(small_disk, own_server):
    client = af.SandboxClient(own_server(data=small_disk).endpoint)
    codebase = client.create_codebase("n", "o").id
    with pytest.raises(af.UploadLimitError):
        for number in range(1000):
            client.upload_file(codebase, str(number), bytes(200_000))
    client.delete_codebase(codebase)
    wait_until(lambda: psutil.disk_usage(str(small_disk)).free > 30 * MEBIBYTE)


@pytest.mark.cgroup_v2
def test_only_what_a_sandbox_writes_to_disk_counts_against_it(harness):
    sandbox, other = start(harness.server, disk_bytes=8 * MEBIBYTE), start(harness.server)
    sandbox.client.upload_file(sandbox.codebase_id, "large", bytes(12 * MEBIBYTE))
    holding = sandbox.start_command(
        "exec 3> /dev/shm/x; rm /dev/shm/x; cat large >&3; wc -c < large; sleep 600"
    )
    printed = holding.read_output(30)
    assert (printed.stdout, printed.stderr) == (b"%d\n" % (12 * MEBIBYTE), b"")
    other.run("head -c 30M /dev/zero > /tmp/x; sleep 0.3")
    assert not holding.read_output(0.2).has_ended
    assert sandbox.run("echo > still-writable").success
    with pytest.raises(af.ResourceLimitExceededError):
        sandbox.write_file("too-large", bytes(10 * MEBIBYTE))
