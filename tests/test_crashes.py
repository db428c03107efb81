import fcntl
import os
import random
import shutil
import signal
import sqlite3
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest

import agentfense_client as af
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.store.database import Database
from agentfense_server.store.schema import MIGRATIONS
from tests.harness import Harness
from tests.server_process import wait_until

ONCE = af.RetryPolicy(attempts=1)
PATHS = [f"{folder}{name}" for folder in ("", "a/", "a/b/") for name in "xy"]


class Model:
    """Each step says beforehand what it will change, so a kill in the middle allows just two outcomes."""

    def __init__(self, server, rng):
        self.server, self.rng = server, rng
        self.client = af.SandboxClient(server.endpoint, retry=ONCE)
        self.codebase = self.client.create_codebase("n", "o").id
        self.sandboxes = [
            self.client.create_sandbox(self.codebase, af.get_preset("full-access")).id for _ in range(3)
        ]
        self.files, self.if_it_happened, self.private = {}, {}, {}

    def step(self):
        rng, client, sandbox = self.rng, self.client, self.rng.choice(self.sandboxes)
        path, other = rng.sample(PATHS, 2)
        content, after = f"{rng.getrandbits(64):016x}" * rng.choice([1, 5000]), dict(self.files)
        kind = rng.choices(
            ["upload", "write", "move", "remove", "read", "stop", "job"], [3, 5, 2, 2, 2, 1, 1]
        )[0]
        if kind in ("upload", "write"):
            after[path] = content
        elif kind in ("move", "remove") and path in after:
            moved = after.pop(path)
            after |= {other: moved} if kind == "move" else {}
        self.if_it_happened = after
        if kind == "upload":
            client.upload_file(self.codebase, path, content.encode())
        elif kind == "read":
            assert {
                each.path for each in client.list_files(self.codebase, recursive=True) if not each.is_dir
            } - {"new"} == set(after)
        elif kind == "stop":
            client.stop_sandbox(sandbox)
        else:
            command = {
                "write": f"mkdir -p a/b && cat > new && mv new {path}",
                "move": f"mkdir -p a/b && if [ -e {path} ]; then mv {path} {other}; fi",
                "remove": f"rm -f {path}",
                "job": "sleep 600 &",
            }[kind]
            client.start_sandbox(sandbox)
            # `cat > new` may have been cut short by an earlier kill.
            assert client.exec(sandbox, f"rm -f new; {command}", content if kind == "write" else None).success
        self.files = after

    def crash_and_check(self):
        killer = threading.Timer(self.rng.uniform(0, 0.4), self.server.kill)
        killer.start()
        with suppress(af.ConnectionError):
            while True:
                self.step()
        killer.join()
        self.server.start()
        self.client = af.SandboxClient(self.server.endpoint, retry=ONCE)
        harness = Harness(self.server)
        found = harness.files(self.codebase)
        found.pop("new", None)
        assert found in (self.files, self.if_it_happened)
        self.files = found
        assert self.server.sandbox_cgroups() == []
        assert [
            each.id for each in self.client.list_sandboxes() if each.status in ("stopped", "pending")
        ] == self.sandboxes


def test_random_kills(own_server):
    model = Model(own_server(), random.Random(int(os.environ.get("SEED", 1))))
    for _ in range(int(os.environ.get("KILLS", 12))):
        model.crash_and_check()
    for sandbox in model.sandboxes:
        model.client.start_sandbox(sandbox)
        listed = model.client.exec(sandbox, "rm -f new; find . -type f -printf '%P\\n'").stdout.split()
        assert sorted(listed) == sorted(model.files)


@pytest.mark.parametrize("pause", [0, 1], ids=["before the sync", "after it"])
def test_the_last_of_many_quick_changes_to_a_path_outlasts_a_crash(own_server, pause):
    rng, server = random.Random(pause), own_server()
    harness = Harness(server)
    sandbox, files = harness.sandbox(), {}
    for _ in range(60):
        if (path := rng.choice(PATHS)) in files and rng.random() < 0.5:
            sandbox.run(f"rm {path}")
            sandbox.list_files()
            del files[path]
        else:
            sandbox.write_file(path, files.setdefault(path, "") + "more")
            files[path] += "more"
    time.sleep(pause)
    server.kill()
    recovered = Harness(own_server())
    codebase = recovered.client.get_codebase(sandbox.codebase_id)
    assert recovered.files(codebase.id) == files
    assert (codebase.file_count, codebase.size) == (len(files), sum(map(len, files.values())))
    assert len(os.listdir(server.data / "codebases" / codebase.id)) == len(files)


def test_a_deadline_holds_across_a_crash(own_server):
    server = own_server()
    harness = Harness(server)
    sandbox = harness.sandbox(expires_in=timedelta(seconds=3))
    sandbox.run("echo 1 > a")
    server.kill()
    server.start()
    harness = Harness(server)
    wait_until(lambda: harness.client.list_sandboxes() == [])
    assert harness.files(sandbox.codebase_id) == {"a": "1\n"}


def test_sigterm_lets_calls_finish_and_begins_no_more(own_server):
    server = own_server()
    client = af.SandboxClient(server.endpoint, retry=ONCE)
    sandbox = Harness(server).sandbox()
    client.exec(sandbox.id, "mkfifo /tmp/go")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.exec, sandbox.id, "read < /tmp/go; echo done | tee out")
        with (server.data / "sandboxes" / sandbox.id / "tmp/go").open("w") as go:
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(af.ServerStoppingError):
                wait_until(lambda: not client.list_sandboxes())
            go.write("\n")
        assert running.result().stdout == "done\n"
    assert server.process.wait(30) == 0
    server.start()
    assert Harness(server).files(sandbox.codebase_id) == {"out": "done\n"}


def cut_the_power(server, disk):
    """ext4's shutdown drops all that has not reached the device."""
    descriptor = os.open(disk, os.O_RDONLY)
    fcntl.ioctl(descriptor, 0x8004_587D, struct.pack("I", 2))
    os.close(descriptor)
    server.kill()
    wait_until(lambda: subprocess.run(["umount", disk], capture_output=True).returncode == 0)
    subprocess.run(["mount", "-o", "loop", disk.with_suffix(".img"), disk], check=True)
    with closing(sqlite3.connect(server.data / "agentfense.db")) as database, database:
        database.execute("UPDATE instance SET boot_id = 'the boot before'")
    server.start()


@pytest.mark.parametrize("seed", range(3))
def test_a_power_cut_tears_nothing_and_keeps_all_but_the_last_second(small_disk, own_server, seed):
    rng, server = random.Random(seed), own_server(data=small_disk)
    harness = Harness(server)
    sandbox = harness.sandbox(dict.fromkeys(PATHS, "old"))
    sandbox.run("echo -n published > made")
    assert sandbox.read_file("made") == "published"
    time.sleep(1)
    history, deadline = [(0, harness.files(sandbox.codebase_id))], time.monotonic() + rng.uniform(0.2, 1.6)
    while time.monotonic() < deadline:
        path, content = rng.choice(PATHS), f"{rng.getrandbits(64):x}" * 500
        sandbox.write_file(path, content)
        history.append((time.monotonic(), history[-1][1] | {path: content}))
        time.sleep(0.005)
    # The worst case: the rows have reached the disk, and the files that they name have not.
    with (server.data / "agentfense.db-wal").open("rb") as log:
        os.fsync(log.fileno())
    cut = time.monotonic()
    cut_the_power(server, small_disk)
    recovered = Harness(server)
    oldest_allowed = max(index for index, (moment, _) in enumerate(history) if moment < cut - 1)
    assert recovered.files(sandbox.codebase_id) in [state for _, state in history[oldest_allowed:]]
    recovered.client.start_sandbox(sandbox.id)
    assert recovered.client.exec(sandbox.id, "cat made").stdout == "published"


def test_a_power_cut_spares_pins_and_snapshots(small_disk, own_server):
    server = own_server(data=small_disk)
    sandbox = Harness(server).own_sandbox(dict.fromkeys(PATHS, "old"), isolated=True)
    sandbox.run("echo -n mine | tee x ~/h")
    snapshot = sandbox.snapshot()
    for path in PATHS:
        sandbox.client.upload_file(sandbox.codebase_id, path, b"new")
    with (server.data / "agentfense.db-wal").open("rb") as log:
        os.fsync(log.fileno())
    cut_the_power(server, small_disk)
    fork = af.Sandbox.connect(sandbox.id, server.endpoint).fork(snapshot)
    assert fork.run(f"cat ~/h {' '.join(PATHS)}").stdout == "mine" * 2 + "old" * 5


def test_work_that_nobody_looks_at_is_stored_before_long(small_disk, own_server):
    server = own_server({"sandbox": {"cleanup_interval": "100ms"}}, data=small_disk)
    harness = Harness(server)
    sandbox = harness.sandbox()
    sandbox.run("echo -n unread > a")
    wait_until(lambda: harness.client.list_codebases()[0].file_count == 1)
    time.sleep(1)
    cut_the_power(server, small_disk)
    assert Harness(server).files(sandbox.codebase_id) == {"a": "unread"}


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_store_of_each_format_opens_whole(own_server, tmp_path, version):
    data = shutil.copytree(Path(__file__).with_name("stores") / f"v{version}", tmp_path / "data")
    for dump in data.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript(dump.read_text())
    token = af.Credentials((data / "token.txt").read_text().strip(), tls=False)
    server = own_server()
    client = af.SandboxClient(server.endpoint, token)
    (sandbox,) = client.list_sandboxes()
    assert (sandbox.status, sandbox.labels) == ("stopped", {"a": "b"})
    assert Harness(server).files(sandbox.codebase_id) == {
        ".env": "hidden",
        "src/a.py": "print(1)\n",
        "link": "-> src/a.py",
    }
    assert "echo made" in [event.details.get("command") for event in client.audit(sandbox.id)]
    client.start_sandbox(sandbox.id)
    assert client.exec(sandbox.id, "ls -A; python link").stdout == "link\nsrc\n1\n"


def test_migrations_run_in_order_and_whole_or_not_at_all(tmp_path):
    steps = ["CREATE TABLE t (a); INSERT INTO t VALUES (1);", "ALTER TABLE t ADD b DEFAULT 2;"]
    Database(tmp_path / "db", steps[:1]).close()
    with pytest.raises(InvalidConfigurationError):
        Database(tmp_path / "db", [*steps, "DELETE FROM t; not sql;"])
    with closing(Database(tmp_path / "db", steps)) as database:
        assert database.rows("SELECT * FROM t") == [(1, 2)]


def test_work_that_a_full_disk_kept_from_the_store_outlasts_an_orderly_reboot(
    small_disk, own_server, tmp_path
):
    (tmp_path / "boot_id").write_text("another boot")
    storage = {"codebase_path": str(small_disk)}
    server = own_server({"storage": storage})
    sandbox = Harness(server).sandbox()
    (small_disk / "other-data").write_bytes(bytes(40 << 20))
    sandbox.run("head -c 20M /dev/urandom > large; echo 1 > small")
    server.stop()
    (small_disk / "other-data").unlink()
    script = f'mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    rebooted = own_server({"storage": storage}, prefix=["unshare", "--mount", "sh", "-c", script, "sh"])
    assert [each.path for each in Harness(rebooted).client.list_files(sandbox.codebase_id)] == [
        "large",
        "small",
    ]
