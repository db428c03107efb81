import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import agentfense
import pytest

from tests.harness import Harness, output, programs
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime


@pytest.mark.bubblewrap_only
def test_from_pending_to_gone(harness):
    codebase = harness.codebase({"a": "1"})
    client = harness.client
    info = client.create_sandbox(codebase.id, agentfense.get_preset("development"), {"team": "x"})
    assert (info.status.value, info.labels, info.started_at) == ("pending", {"team": "x"}, None)
    assert info.permissions == agentfense.get_preset("development")
    assert harness.error("Exec", sandbox_id=info.id, command="true").current_status == "pending"
    assert client.start_sandbox(info.id) == client.start_sandbox(info.id) == client.get_sandbox(info.id)
    client.exec(info.id, "echo 2 > a; sleep 600 &")
    stopped = client.stop_sandbox(info.id)
    assert stopped.status.value == "stopped" and stopped.stopped_at >= stopped.started_at
    assert client.stop_sandbox(info.id) == stopped
    client.upload_file(codebase.id, "b", b"3")
    assert client.start_sandbox(info.id).stopped_at is None
    assert client.exec(info.id, "cat a b; pgrep sleep; echo 4 > c").stdout == "2\n3"
    client.destroy_sandbox(info.id)
    assert harness.error("GetSandbox", sandbox_id=info.id).code == "sandbox_not_found"
    assert harness.files(codebase.id) == {"a": "2\n", "b": "3", "c": "4\n"}


@pytest.mark.parametrize(("end", "message"), [("stop", "status: stopped"), ("destroy", "was not found")])
def test_a_running_command_learns_why_it_ended(sandbox, end, message):
    with ThreadPoolExecutor() as pool, sandbox.session() as session:
        running = [
            pool.submit(run, "sleep 600") for run in (sandbox.run, lambda text: sandbox.exec(text, "input"))
        ]
        in_session = pool.submit(session.exec, "sleep 600")
        wait_until(lambda: len(programs(sandbox)) == 3)
        getattr(sandbox, end)()
        session.close = lambda: None
        for command in (*running, in_session):
            with pytest.raises(agentfense.SandboxError, match=message):
                command.result()


def test_a_stream_that_nobody_reads_does_not_hold_up_a_destroy(sandbox):
    chunks = sandbox.exec_stream("cat /dev/zero")
    next(chunks)
    sandbox.destroy()
    with pytest.raises(Exception, match="was not found"):
        list(chunks)


def test_stops_and_starts_race_with_commands(sandbox):
    def work(kind):
        results = set()
        for _ in range(40):
            try:
                if kind == "session":
                    results.add(sandbox.session().exec("echo ok").stdout)
                else:
                    results.add(sandbox.exec("echo ok", kind).stdout)
            except agentfense.SandboxError as error:
                assert "is not running" in str(error) or "is closed" in str(error)
        return results

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, kind) for kind in (None, None, "input", "session")]
        while not all(worker.done() for worker in workers):
            sandbox.stop().start()
            time.sleep(0.02)
    assert set().union(*(worker.result() for worker in workers)) == {"ok\n"}


@pytest.mark.parametrize("victim", ["cat", "launcher"])
@pytest.mark.bubblewrap_only
def test_a_kill_from_outside_gives_a_true_status(harness, sandbox, victim):
    output(sandbox, "echo 1 > kept")
    (process,) = [
        each
        for each in harness.server.descendants()
        if victim in " ".join(each.cmdline()[:1] if victim == "cat" else each.cmdline())
    ]
    process.kill()
    if victim == "cat":
        wait_until(lambda: sandbox.refresh().status.value == "error")
    else:
        wait_until(lambda: process.status() == "zombie")
    assert sandbox.start().exec("cat kept -", "2").stdout == "1\n2"
    assert output(sandbox, "cat kept") == "1\n"


def test_an_expired_sandbox_is_gone_before_it_is_swept(harness):
    sandbox = harness.sandbox(expires_in=timedelta(seconds=1.5))
    session = sandbox.session()
    output(sandbox, "echo 1 > a")
    assert sandbox.info.expires_at - sandbox.info.created_at == timedelta(seconds=1.5)
    wait_until(lambda: harness.client.list_sandboxes() == [])
    for name in ("GetSandbox", "StartSandbox", "StopSandbox", "DestroySandbox", "Exec", "ListSessions"):
        assert harness.error(name, sandbox_id=sandbox.id).code == "sandbox_not_found"
    assert harness.error("SessionExec", session_id=session.id).code == "session_not_found"
    assert sandbox.read_file("a") == "1\n"
    harness.client.delete_codebase(sandbox.codebase_id)


def test_the_sweep_ends_an_expired_sandbox_and_keeps_its_work(own_server):
    harness = Harness(own_server({"sandbox": {"default_expiration": "1s", "cleanup_interval": "50ms"}}))
    sandbox = harness.sandbox()
    with pytest.raises(agentfense.SandboxError, match="was not found"):
        sandbox.run("echo 1 > a; sleep 600")
    wait_until(lambda: harness.server.sandbox_cgroups() == [])
    assert sandbox.read_file("a") == "1\n"


@pytest.mark.parametrize("kind", ["Codebases", "Sandboxes"])
@pytest.mark.bubblewrap_only
def test_paging(harness, kind):
    client, other = harness.client, harness.codebase()
    if kind == "Codebases":
        only, remove = {"owner_id": "me"}, client.delete_codebase
        made = [client.create_codebase("n", "me").id for _ in range(5)]
    else:
        only, remove = {"codebase_id": harness.codebase().id}, client.destroy_sandbox
        client.create_sandbox(other.id)
        made = [client.create_sandbox(only["codebase_id"]).id for _ in range(5)]

    def page(**fields):
        response = harness.call(f"List{kind}", **only, **fields)
        return [each.id for each in getattr(response, kind.lower())], response.next_page_token

    assert page() == page(page_size=5) == (made, "")
    first, token = page(page_size=2)
    remove(first[-1])
    second, token = page(page_size=2, page_token=token)
    assert (first, second, page(page_size=2, page_token=token)) == (made[:2], made[2:4], (made[4:], ""))
    assert harness.error(f"List{kind}", page_token="x").code == "invalid_configuration"


@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.cgroup_v2
def test_state_outlasts_the_server(own_server, end):
    server = own_server()
    before = Harness(server)
    sandbox = before.sandbox({"gone": "1", "d/moved": "2", "d/.env": "3", "old": "4"}, "development")
    other = before.sandbox(preset="development", on=sandbox)
    output(sandbox, "echo -n 5 > seen; echo -n 6 > brief")
    output(other, "true")
    sandbox.write_file("old", "7")
    output(sandbox, "rm gone brief; mv d e; echo -n 8 > /tmp/t; sleep 600 &")
    sandbox.write_file("seen", "9")
    getattr(server, end)()
    server.start()
    after = Harness(server)
    wait_until(lambda: server.sandbox_cgroups() == [])
    assert [each.status.value for each in after.client.list_sandboxes()] == ["stopped", "stopped"]
    assert after.files(sandbox.codebase_id) == {"d/.env": "3", "e/moved": "2", "old": "7", "seen": "9"}
    assert after.kept(sandbox.codebase_id) == []
    after.client.start_sandbox(sandbox.id)
    assert after.client.exec(sandbox.id, "cat /tmp/t e/moved").stdout == "82"


def test_a_job_that_stops_its_process_group_cannot_hold_up_a_stop(sandbox):
    for _ in range(15):
        sandbox.run(
            "(while kill -0 $$; do :; done; for i in 1 2 3 4 5; do :; done; kill -STOP 0) & sleep .02"
        )
        sandbox.stop().start()
    assert output(sandbox, "echo alive") == "alive\n"


def test_a_full_disk_loses_nothing_and_can_be_mended_from_inside(small_disk, own_server):
    harness = Harness(own_server(data=small_disk))
    sandbox = harness.sandbox()
    output(sandbox, "echo 1 > small; head -c 5M /dev/urandom > x; for i in {1..20}; do ln x x$i; done")
    for call in (sandbox.stop, sandbox.destroy):
        with pytest.raises(agentfense.ResourceLimitExceededError, match="disk is full"):
            call()
    assert len(harness.client.list_codebases()) == 1
    with pytest.raises(agentfense.ResourceLimitExceededError, match="disk is full"):
        harness.client.upload_file(sandbox.codebase_id, "large", bytes(80 << 20))
    output(sandbox.refresh().start(), "rm x*")
    assert harness.files(sandbox.stop().codebase_id) == {"small": "1\n"}
