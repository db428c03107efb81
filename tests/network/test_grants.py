import os
import pty
import random
import select
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import agentfense_client as af
from tests.callers import new_token
from tests.client.conftest import write_tree
from tests.client.test_cli import CLI
from tests.harness import Harness, output, programs
from tests.network.conftest import refusal
from tests.network.test_egress import fetch
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime

FILES = {
    "app.py": "app",
    "lock": "v1",
    "db/001.sql": "one",
    "db/.env": "HIDDEN",
    "db/old/2.sql": "two",
    "data.csv": "a,b",
    "LICENSE": "l",
}
RULES = [
    {"pattern": "/lock", "permission": "read", "ask": "write"},
    {"pattern": "/db/**", "permission": "read", "ask": "write"},
    {"pattern": "/data.csv", "permission": "view", "ask": "read"},
    {"pattern": "/private/**", "permission": "none", "ask": "write"},
    {"pattern": "/LICENSE", "permission": "read"},
]


@pytest.fixture
def guarded(online):
    return online(files=FILES, permissions=RULES)


def granted(sandbox, command, **opened):
    return sandbox.run(command, grant=sandbox.grant(command, **opened))


@pytest.mark.any_image
def test_the_error_says_what_to_grant_and_the_grant_opens_it_once(harness, guarded):
    command = "echo v2 > lock; echo three > db/003.sql; cat data.csv"
    error = refusal(af.GrantRequiredError, guarded.run, command)
    assert isinstance(error, af.PermissionDeniedError) and "write=['lock', 'db/003.sql']" in error.hint
    assert (error.hosts, error.write, error.read) == ((), ("lock", "db/003.sql"), ("data.csv",))
    token = guarded.grant(command, write=error.write, read=error.read)
    assert guarded.run(command, grant=token).stdout == "a,b"
    assert harness.files(guarded.codebase_id) == FILES | {"lock": "v2\n", "db/003.sql": "three\n"}
    assert output(guarded, "cat lock db/003.sql") == "v2\nthree\n"
    refusal(af.GrantReplayedError, guarded.run, command, grant=token)
    refusal(af.GrantRequiredError, guarded.run, command)
    statuses = [
        event.details["status"] for event in guarded.client.audit(guarded.id) if event.kind == "grant"
    ]
    assert statuses == ["issued", "spent", "refused"] and token not in str(list(guarded.client.audit()))


def test_a_host_under_ask(guarded, hosts):
    site = f"git.test:{hosts.http.port}"
    command = f"{fetch(f'http://{site}/hello')} | tee ~/got /tmp/got got; test -s got"
    assert refusal(af.GrantRequiredError, guarded.run, command).hosts == (site,)
    assert granted(guarded, command, hosts=site).success
    assert output(guarded, "cat ~/got /tmp/got got") == "hello\n" * 3
    refusal(
        af.GrantRequiredError, granted, guarded, fetch(f"http://other.test:{hosts.http.port}/"), hosts=site
    )


@pytest.mark.any_image
def test_what_it_adds_to_home_is_handed_back(guarded):
    output(guarded, "mkdir -p ~/.local/lib ~/venv; echo old | tee ~/.local/lib/a ~/.local/lib/b ~/venv/c")
    command = (
        "ls -A ~; mkdir -p ~/.local/lib; echo new | tee ~/.local/lib/b ~/venv/d ~/-e >/dev/null; cat ~/venv/c"
    )
    assert granted(guarded, command, write="lock").stdout == "venv\nold\n"
    assert output(guarded, "cd; cat .local/lib/a .local/lib/b venv/c venv/d ./-e").split() == [
        "old",
        "new",
        "old",
        "new",
        "new",
    ]


def test_following_the_errors_gets_past_temporary_files(guarded):
    command = "sed -i s/one/1/ db/001.sql"
    first = refusal(af.GrantRequiredError, guarded.run, command)
    second = refusal(af.GrantRequiredError, granted, guarded, command, write=first.write)
    assert second.write == ("db",) and granted(guarded, command, write=second.write).success


def test_granted_files_do_not_count_against_the_disk_limit(online):
    sandbox = online(
        files={"db/large": bytes(12 << 20)},
        permissions=RULES,
        resources=af.ResourceLimits(disk_bytes=5 << 20),
    )
    assert granted(sandbox, "sleep 0.3; echo > db/new", write="db").success


def test_a_folder_opens_but_for_what_is_plainly_denied(harness, guarded):
    result = granted(
        guarded,
        "ls -A db; sed -i s/one/1/ db/001.sql && rm -r db/old && mkdir db/new && echo > db/new/x",
        write="db",
    )
    assert (result.stdout, result.stderr) == ("001.sql\nold\n", "")
    assert granted(guarded, "echo p > private/deep/p", write="/workspace/private/deep/p").success
    for command in ("echo > db/.env", "echo > LICENSE"):
        refusal(af.PermissionDeniedError, granted, guarded, command, write=".")
    refusal(af.GrantRequiredError, granted, guarded, "echo > db/other", write="db/001.sql")
    expected = FILES | {"db/001.sql": "1", "db/new/x": "\n", "private/deep/p": "p\n"}
    assert harness.files(guarded.codebase_id) == {
        path: text for path, text in expected.items() if "old" not in path
    }
    assert guarded.run("ls private").exit_code


@pytest.mark.parametrize("seed", range(4))
def test_a_grant_opens_exactly_its_paths_even_without_the_gate(server_without_gate, seed):
    harness, rng = Harness(server_without_gate), random.Random(seed)
    sandbox = harness.own_sandbox(
        FILES, "agent-safe", [*RULES, {"pattern": "/*.py", "permission": "read", "ask": "write"}]
    )
    candidates = ["app.py", "new.py", "lock", "db/001.sql", "db/002.sql", "db/old/2.sql"]
    opened = rng.sample(candidates, 2)
    everything = " ".join([*candidates, "LICENSE", "data.csv", "db/.env"])
    granted(sandbox, f"for f in {everything}; do rm -f $f; echo changed > $f; done; mv db gone", write=opened)
    assert harness.files(sandbox.codebase_id) == FILES | dict.fromkeys(opened, "changed\n")
    harness.clean_up()


def test_no_grant_opens_what_is_plainly_denied(guarded, online):
    guarded.run("ln -s lock link")
    for opened in (
        {"write": ["LICENSE"]},
        {"write": ["data.csv"]},
        {"read": ["db/.env"]},
        {"write": ["link"]},
        {"hosts": ["nowhere.test"]},
        {"hosts": ["*"]},
        {"hosts": ["git.test:*"]},
    ):
        refusal(af.GrantDeniedError, guarded.grant, "true", **opened)
    refusal(af.GrantDeniedError, online(None).grant, "true", hosts=["git.test"])
    refusal(af.InvalidPathError, guarded.grant, "true", write=["../x"])
    refusal(af.InvalidConfigurationError, guarded.grant, "true", write=["lock"], ttl=10**6)
    refusal(af.PermissionDeniedError, guarded.run, "echo > lock; echo > LICENSE")


def test_each_failure_has_its_class_and_spawns_nothing(harness, guarded):
    command, twin = (
        "touch /tmp/ran",
        guarded.client.create_sandbox(guarded.codebase_id, guarded.info.permissions).id,
    )
    token, brief = (guarded.grant(command, write="db", env={"A": "1"}, ttl=ttl) for ttl in (60, 0.01))
    right = {"sandbox_id": guarded.id, "command": command, "env": {"A": "1"}, "grant": token}
    guarded.client.start_sandbox(twin)
    time.sleep(0.02)
    processes = len(harness.server.descendants())
    for kind, wrong in (
        (af.GrantBadSignatureError, {"grant": token.replace("afg_W", "afg_X")}),
        (af.GrantBadSignatureError, {"grant": "é"}),
        (af.GrantExpiredError, {"grant": brief}),
        (af.GrantWrongCommandError, {"command": command + " "}),
        (af.GrantWrongCommandError, {"env": {"A": "1", "BASH_ENV": "x"}}),
        (af.GrantWrongCommandError, {"workdir": "db"}),
        (af.GrantWrongCommandError, {"stdin": "x"}),
        (af.GrantWrongCommandError, {"stdin": iter(["x"])}),
        (af.GrantWrongCommandError, {"sandbox_id": twin}),
    ):
        assert isinstance(refusal(kind, guarded.client.exec, **right | wrong), af.GrantError)
    guarded.client.upload_file(guarded.codebase_id, "db/old/2.sql", b"TWO")
    refusal(af.GrantTargetChangedError, guarded.client.exec, **right)
    assert len(harness.server.descendants()) <= processes and guarded.list_files("/tmp") == []
    guarded.client.upload_file(guarded.codebase_id, "db/old/2.sql", b"two")
    assert guarded.client.exec(**right).success and guarded.list_files("/tmp") == ["/tmp/ran"]


def test_one_of_many_racers_spends_it(guarded):
    token = guarded.grant("echo x >> /tmp/count", write="lock")

    def spend(_):
        with suppress(af.GrantReplayedError):
            return guarded.run("echo x >> /tmp/count", grant=token).success
        return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(spend, range(8))) == 1
    assert guarded.read_file("/tmp/count") == "x\n"


def test_across_a_crash_and_a_change_of_profile(own_server):
    server = own_server({"network": {"profiles": {"a": {"ask": ["a.test"]}, "b": {"ask": ["a.test"]}}}})
    harness = Harness(server)
    same, changed = (harness.own_sandbox(FILES, permissions=RULES, network=name) for name in "ab")
    spent, unspent, outdated = (each.grant("sleep 1", write="lock") for each in (same, same, changed))
    same.start_command("sleep 1", grant=spent)
    server.kill()
    server = own_server({"network": {"profiles": {"a": {"ask": ["a.test"]}, "b": {"allow": ["*"]}}}})
    client = af.SandboxClient(server.endpoint)
    for each in (same, changed):
        client.start_sandbox(each.id)
    refusal(af.GrantReplayedError, client.exec, same.id, "sleep 1", grant=spent)
    refusal(af.GrantGuaranteeMismatchError, client.exec, changed.id, "sleep 1", grant=outdated)
    assert client.exec(same.id, "sleep 1", grant=unspent).success


def test_no_other_process_rides_on_it(harness, guarded, hosts):
    site = f"git.test:{hosts.http.port}"
    plant = (
        "mkdir -p ~/.local/bin $site; echo 'echo planted > lock' > ~/.local/bin/date; chmod +x ~/.local/bin/*"
    )
    output(
        guarded,
        f'site=$(python3 -m site --user-site); {plant}; echo \'open("lock", "w")\' > $site/usercustomize.py',
    )
    command = (
        "date; python3 -c pass; sleep 600 & touch /tmp/open; until [ -e /tmp/tried ]; do sleep 0.02; done"
    )
    holder = guarded.start_command(
        command, grant=guarded.grant(command, hosts=site, write="lock", read="data.csv")
    )
    wait_until(lambda: guarded.list_files("/tmp"))
    for attempt in (fetch(f"http://{site}/hello"), "echo > lock", "cat data.csv"):
        refusal(af.GrantRequiredError, guarded.run, attempt)
    assert "600" not in programs(guarded)
    guarded.run("touch /tmp/tried")
    assert holder.wait().success and hosts.http.seen == [] and harness.files(guarded.codebase_id) == FILES
    wait_until(lambda: len({cgroup.name for cgroup in harness.server.sandbox_cgroups()}) == 1)


@pytest.mark.any_image
def test_it_ends_with_its_sandbox_and_its_work_is_kept(guarded):
    command = "echo v2 > lock; echo up; sleep 600"
    holder = guarded.start_command(command, grant=guarded.grant(command, write="lock"))
    assert holder.read_output(30).stdout == b"up\n"
    assert guarded.stop().read_file("lock") == "v2\n"
    refusal(af.SandboxNotRunningError, holder.wait)
    refusal(af.SandboxNotRunningError, guarded.grant, command, write="lock")


def test_only_an_approver_grants(harness):
    def client(*scopes):
        return af.SandboxClient(
            harness.server.endpoint, af.Credentials(new_token(harness.server, "default", *scopes), tls=False)
        )

    sandbox = harness.own_sandbox(FILES, permissions=RULES)
    refusal(af.AccessDeniedError, client().grant, sandbox.id, "echo > lock", write="lock")
    token = client("--scopes", "approve").grant(sandbox.id, "echo > lock", write="lock")
    assert client("--scopes", "exec").exec(sandbox.id, "echo > lock", grant=token).success


def on_terminal(arguments, answers):
    """Types each answer once its question is asked, and returns the exit code and all that was shown."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([CLI, *map(str, arguments)], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown, asked = b"", 0
        with suppress(OSError):
            while select.select([ours], [], [], 30)[0]:
                shown += os.read(ours, 65536)
                if shown.count(b"[y/N]") > asked:
                    os.write(ours, f"{answers[asked]}\n".encode())
                    asked += 1
        os.close(ours)
    return process.returncode, shown.decode()


@pytest.mark.bubblewrap_only
def test_run_asks_on_a_terminal(harness, hosts, tmp_path):
    folder = write_tree(
        tmp_path, {"lock": "", "rules.yaml": "[{pattern: lock, permission: read, ask: Write}]"}
    )
    site = f"git.test:{hosts.http.port}"
    run = [
        "--endpoint",
        harness.server.endpoint,
        "run",
        "--network",
        "build",
        "--policy",
        folder / "rules.yaml",
        folder,
    ]
    run.append(f"curl -fsS {site}/hello > lock && tr a-z A-Z < lock")
    code, shown = on_terminal(run, "yy")
    assert code == 0 and "write lock" in shown and f"connect to {site}" in shown and "HELLO" in shown
    code, shown = on_terminal(run, "n")
    assert code == 1 and "sandbox.grant(" in shown
    piped = subprocess.run([CLI, *run], input=b"y\ny\n", capture_output=True)
    assert piped.returncode == 1 and b"[y/N]" not in piped.stderr and len(hosts.http.seen) == 1
