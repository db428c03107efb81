from concurrent.futures import ThreadPoolExecutor

import pytest

import agentfense_client as af
from tests.callers import new_token
from tests.harness import Harness
from tests.server_process import CHECKOUT, wait_until


def test_quotas_are_for_each_tenant(own_server):
    small = {
        "max_sandboxes": 2,
        "max_sessions": 1,
        "max_commands": 1,
        "max_codebases": 1,
        "max_storage": 1000,
    }
    server = own_server({"tenants": {"overrides": {"small": small}}})

    def exceeded(call, *arguments):
        with pytest.raises(af.QuotaExceededError) as caught:
            call(*arguments)
        return caught.value.resource_type

    client = af.SandboxClient(
        server.endpoint,
        af.Credentials(new_token(server, "small"), tls=False),
        retry=af.RetryPolicy(attempts=1),
    )
    codebase = client.create_codebase("n", "o").id
    sandbox, _ = (
        client.start_sandbox(client.create_sandbox(codebase, af.get_preset("full-access")).id).id
        for _ in range(2)
    )
    client.session(sandbox)
    client.upload_file(codebase, "a", bytes(900))
    running = client.start_command(sandbox, "exec sleep 600")
    assert exceeded(client.create_codebase, "n", "o") == "codebases"
    assert exceeded(client.create_sandbox, codebase) == "sandboxes"
    assert exceeded(client.session, sandbox) == "sessions"
    assert exceeded(client.exec, sandbox, "true") == "commands"
    assert [exceeded(client.upload_file, codebase, "b", bytes(size)) for size in (200, 2 << 20)] == [
        "storage"
    ] * 2
    with (
        af.Sandbox.from_local(CHECKOUT / "examples/shop", endpoint=server.endpoint) as other,
        ThreadPoolExecutor() as pool,
    ):
        assert all(pool.map(lambda _: other.run("sleep 0.1").success, range(3)))
    running.signal()
    running.wait()
    client.exec(sandbox, "head -c 5000 /dev/zero > c")
    assert client.get_codebase(codebase).size == 5900
    with pytest.raises(af.ResourceLimitExceededError, match="storage"):
        client.exec(sandbox, "echo > d")
    client.exec(sandbox, "rm c")
    wait_until(lambda: client.get_codebase(codebase).size == 900)
    assert client.exec(sandbox, "echo > d").success


def test_ceilings_and_stated_limits(own_server):
    limits = {"max_memory": "256m", "max_cpu_quota": 50_000, "max_disk": "1g"}
    client = af.SandboxClient(own_server({"limits": limits, "sandbox": {"max_expiration": "1h"}}).endpoint)
    codebase = client.create_codebase("n", "o").id
    given = client.create_sandbox(codebase)
    assert (given.resources.memory_bytes, given.resources.cpu_quota, given.resources.disk_bytes) == (
        256 << 20,
        50_000,
        1 << 30,
    )
    assert (given.expires_at - given.created_at).total_seconds() == 3600
    for refused in (
        {"resources": af.ResourceLimits(memory_bytes=257 << 20)},
        {"resources": af.ResourceLimits(cpu_quota=50_001)},
        {"expires_in": 3601},
        {"permissions": [{"pattern": "a"}] * 10_001},
        {"permissions": [{"pattern": "a" * 4097}]},
        {"labels": {"a": "b" * 5000}},
    ):
        with pytest.raises(af.InvalidConfigurationError):
            client.create_sandbox(codebase, **refused)
    with pytest.raises(af.ResourceLimitExceededError) as caught:
        client.exec(given.id, "x" * (65 << 20))
    assert caught.value.resource_type == "message_size"
    rules = [{"pattern": f"/file{number}"} for number in range(9999)] + [
        {"pattern": "*a" * 9 + "*b", "permission": "write"}
    ]
    large = client.start_sandbox(client.create_sandbox(codebase, rules).id)
    assert client.exec(large.id, f"touch {'a' * 250}c 2>/dev/null || touch {'a' * 250}b").success


def test_a_storage_quota_holds_a_job_that_is_already_running(own_server):
    server = own_server({"tenants": {"max_storage": 200_000}})
    sandbox = Harness(server).own_sandbox(preset="full-access")
    job = sandbox.start_command("until [ -e /tmp/go ]; do sleep 0.01; done; echo > late")
    sandbox.run("head -c 300000 /dev/zero > big")
    sandbox.list_files()
    sandbox.run("true")
    sandbox.write_file("/tmp/go", "")
    with pytest.raises(af.ResourceLimitExceededError, match="storage"):
        job.wait()
