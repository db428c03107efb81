import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentfense_client as af
from agentfense_policies.policy import Policy
from agentfense_policies.rules import Level, Rule
from tests.harness import Harness, output, programs
from tests.network.conftest import refusal
from tests.review.conftest import FILES, files_inside, listed
from tests.server_process import CHECKOUT

pytestmark = pytest.mark.every_runtime

STATE = "cat a.txt /tmp/t ~/d/h; ls . /tmp ~"


def fill(sandbox, word):
    output(sandbox, f"mkdir -p ~/d; echo {word} | tee a.txt /tmp/t ~/d/h; touch {word} /tmp/{word} ~/{word}")
    return output(sandbox, STATE)


@pytest.mark.any_image
@pytest.mark.cgroup_v2
def test_restore_covers_the_workspace_tmp_and_home(isolated):
    empty = isolated.snapshot()
    first, one = fill(isolated, "one"), isolated.snapshot()
    second, two = fill(isolated, "two"), isolated.snapshot()
    output(isolated, "sleep 600 &")
    for snapshot, state in ((one, first), (two, second), (one, first)):
        isolated.restore(snapshot)
        assert output(isolated, STATE) == state and programs(isolated) == []
        fill(isolated, "junk")
    isolated.write_file("~/d/sent", "by call")
    assert (
        isolated.stop().read_file("~/d/h") == "junk\n"
        and output(isolated.start(), "cat ~/d/sent") == "by call"
    )
    isolated.stop().restore(empty)
    assert isolated.status == "stopped" and isolated.changes() == isolated.list_files("/tmp") == []
    isolated.delete_snapshot(one)
    assert [each.id for each in isolated.list_snapshots()] == [empty, two]
    refusal(af.SnapshotNotFoundError, isolated.restore, one)
    refusal(af.SnapshotNotFoundError, isolated.fork().restore, two)


@pytest.mark.any_image
def test_forks_start_alike_and_go_their_own_ways(harness, isolated):
    state, snapshot = fill(isolated, "one"), isolated.snapshot()
    later = fill(isolated, "two")
    with ThreadPoolExecutor(4) as pool:
        forks = list(pool.map(isolated.fork, [snapshot, snapshot, None, None]))
    isolated.write_file("/tmp/t", "sent\n")
    assert isolated.fork().read_file("/tmp/t") == "sent\n"
    isolated.destroy()
    assert [output(fork, STATE) for fork in forks] == [state, state, later, later]
    output(forks[0], "mv ~/d ~/e; rm /tmp/t; echo won > a.txt")
    assert output(forks[1].stop().start(), STATE) == state and forks[0].info.forked_from == isolated.id
    assert listed(forks[0].commit()) == {"a.txt": "changed", "one": "added"}
    assert refusal(af.ConflictError, forks[1].commit).paths == ("a.txt",)
    assert harness.files(isolated.codebase_id) == FILES | {"a.txt": "won\n", "one": ""}


def test_a_shared_sandbox_can_be_forked_but_not_restored(harness):
    shared = harness.own_sandbox(FILES)
    state, snapshot = fill(shared, "one"), shared.snapshot()
    later = fill(shared, "two")
    assert [output(shared.fork(each), STATE) for each in (snapshot, None)] == [state, later]
    assert shared.fork().changes() == []
    refusal(af.NotIsolatedError, shared.restore, snapshot)


@pytest.mark.cgroup_v2
def test_a_long_line_of_forks_with_large_changes_survives_a_crash(own_server):
    server = own_server()
    sandbox = Harness(server).own_sandbox(isolated=True, auto_start=False)
    shared = Harness(server).sandbox(on=sandbox)
    output(shared, "mkdir base; for n in $(seq 400); do echo 0 > base/$n; done")
    expected = files_inside(sandbox.start())
    for level in range(1, 11):
        output(
            sandbox,
            f"rm -rf d{level - 2} base/{level}; mkdir d{level}; "
            f"for n in $(seq 20); do echo {level} | tee d{level}/$n > base/1$n$n; done",
        )
        expected = files_inside(sandbox)
        sandbox = sandbox.fork()
        assert files_inside(sandbox) == expected
    assert any("+" in name for name in os.listdir(server.data / "views"))
    output(sandbox, "rm -r d10; echo last > base/200")
    expected = files_inside(sandbox)
    server.kill()
    server.start()
    assert files_inside(af.Sandbox.connect(sandbox.id, server.endpoint).start()) == expected


def test_a_snapshot_follows_no_link_and_keeps_modes_and_holes(harness, isolated, tmp_path):
    (tmp_path / "host").write_text("HOST")
    output(
        isolated,
        f"cd; ln -s {tmp_path} out; mkfifo fifo; truncate -s 1G holes; mkdir -m 500 d; touch -d 2001-01-01 f; chmod 0 f",
    )
    shown = "cd; stat -c '%N %a %U %s %Y' f holes; stat -c '%N %a %U' d out"
    assert output(isolated.fork(), shown) == output(isolated, shown)
    (kept,) = (harness.server.data / "snapshots").glob("*/home/holes")
    assert kept.stat().st_blocks < 100 and (kept.parent / "out").is_symlink()


def test_snapshots_are_held_to_the_disk_limit(harness):
    sandbox = harness.own_sandbox(isolated=True, resources=af.ResourceLimits(disk_bytes=8 << 20))
    output(sandbox, "head -c 5M /dev/zero > /tmp/big; ln /tmp/big /tmp/same")
    first = sandbox.snapshot()
    assert refusal(af.ResourceLimitExceededError, sandbox.snapshot).resource_type == "disk"
    sandbox.delete_snapshot(first)
    assert [sandbox.snapshot()] == [each.id for each in sandbox.list_snapshots()]


def test_a_fork_under_narrower_rules(harness, isolated):
    output(isolated, "echo CHANGED | tee src/b.py src/new.py a.txt")
    narrow = isolated.fork(
        permissions=[{"pattern": "/src", "permission": "none"}, {"pattern": "a.txt", "permission": "view"}]
    )
    for fork in (narrow, narrow.fork(), narrow.fork(preset="development")):
        assert fork.run("ls -A; grep -rs CHANGED .; echo > mine").stdout == "a.txt\n"
        assert listed(fork.changes()) == {"mine": "added"} and "CHANGED" not in fork.diff()
        refusal(af.PermissionDeniedError, fork.read_file, "src/new.py")
    narrow.commit()
    assert harness.files(isolated.codebase_id) == FILES | {"mine": "\n"}
    reader = isolated.fork(preset="read-only")
    assert output(reader, "ls -A src") == "b.py\nc.py\nnew.py\n"
    refusal(af.PermissionDeniedError, reader.run, "echo > a.txt")


def test_a_fork_commits_no_half_of_its_parents_rename(harness, isolated):
    output(isolated, "mkdir moved; mv a.txt moved")
    assert isolated.fork(permissions=[{"pattern": "/moved", "permission": "none"}]).commit() == []
    assert harness.files(isolated.codebase_id) == FILES


def test_a_fork_is_never_wider(isolated):
    reader = isolated.fork(preset="read-only")
    for parent, wider in (
        (reader, {"preset": "full-access"}),
        (reader, {"permissions": [{"pattern": "/src/**", "permission": "write"}]}),
        (isolated, {"permissions": [{"pattern": "**/*.key", "permission": "read", "priority": 999}]}),
    ):
        assert "wider" in refusal(af.InvalidConfigurationError, parent.fork, **wider).message
    unnoticed = isolated.fork(permissions=[{"pattern": "id.{key,x}", "permission": "write", "priority": 999}])
    assert unnoticed.run("cat id.key").exit_code == 1


@pytest.mark.bubblewrap_only
@pytest.mark.parametrize("seed", range(10))
def test_a_ceiling_holds_for_any_rules(seed):
    rng, names = random.Random(seed), ["a", "b", "*", "**"]

    def rules():
        return [
            Rule(
                "/".join(rng.choices(names, k=rng.randint(1, 3))), rng.choice(list(Level)), rng.randint(0, 1)
            )
            for _ in range(5)
        ]

    parent, own = Policy(rules()), Policy(rules())
    both = Policy(own.rules, parent)
    for path in ("/".join(rng.choices("abc", k=rng.randint(1, 4))) for _ in range(60)):
        assert both.level(path) == both.decide(path).level == min(own.level(path), parent.level(path))
        assert both.level(path) < Level.WRITE or both.may_write_beneath(path.rpartition("/")[0])


@pytest.mark.bubblewrap_only
def test_the_best_of_n_example(harness):
    command = [sys.executable, CHECKOUT / "examples/best_of_n.py", harness.server.endpoint]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "2 of 3 passed" in printed and "(1 - percent / 100)" in printed
    assert "Committed prices.py test_discount.py" in printed and harness.client.list_codebases() == []
