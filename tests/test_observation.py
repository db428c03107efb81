import json
import subprocess
import urllib.request
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

import agentfense_client as af
from tests.callers import new_token
from tests.server_process import CHECKOUT, wait_until

CLI = CHECKOUT / ".venv/bin/agentfense"
FORGED = "x\n2099-01-01T00:00:00 error forged\x1b[2J\x9b"


def start(server, **options):
    return af.Sandbox.from_local(
        CHECKOUT / "examples/shop", "development", endpoint=server.endpoint, **options
    )


def cli(server, *arguments):
    return subprocess.run(
        [CLI, "--endpoint", server.endpoint, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_the_audit_log_has_who_ran_what_each_denial_and_each_change(harness):
    token = new_token(harness.server, "acme")
    sandbox = start(harness.server, secure=af.Credentials(token, tls=False))
    command = "touch a.key 2>/dev/null; echo > made; rm prices.py; exit 3"
    sandbox.run(command)
    sandbox.destroy(delete_codebase=False)
    events = list(sandbox.client.audit(sandbox.id))
    by_kind = {
        kind: [each for each in events if each.kind == kind]
        for kind in ("command", "exit", "denial", "publish", "sandbox")
    }
    (ran,), (ended,), (denial,) = by_kind["command"], by_kind["exit"], by_kind["denial"]
    assert (ran.caller, ran.tenant, ran.details["command"]) == (
        f"token:{token.split('_')[1]}",
        "acme",
        command,
    )
    assert (ended.request_id, ended.details["exit_code"]) == (ran.request_id, "3")
    assert (denial.details["path"], denial.details["rule"]) == ("/workspace/a.key", "**/*.key")
    assert {each.details["path"]: each.details["change"] for each in by_kind["publish"]} == {
        "made": "written",
        "prices.py": "removed",
    }
    assert [each.details["status"] for each in by_kind["sandbox"]] == [
        "created",
        "running",
        "stopped",
        "destroyed",
    ]


def test_no_secret_reaches_a_log_and_no_text_forges_a_line(own_server):
    server = own_server({"logging": {"level": "debug"}})
    token = new_token(server, "acme")
    sandbox = start(server, secure=af.Credentials(token, tls=False), labels={"a": "b"})
    sandbox.client.upload_file(sandbox.codebase_id, f"{FORGED}/.env", b"")
    with suppress(af.PermissionDeniedError):
        sandbox.run(
            'echo "$KEY" >&2; cat >&2; rm -r x*; echo > "$NAME"; touch "$NAME.key"',
            env={"KEY": "env-secret", "NAME": FORGED},
            stdin="stdin-secret",
        )
    sandbox.session(env={"KEY": "env-secret"}).exec(f"true '{FORGED}'")
    with pytest.raises(af.AccessDeniedError):
        af.SandboxClient(server.endpoint, af.Credentials(f"{token}-wrong", tls=False)).list_sandboxes()
    assert len(sandbox.client.list_kept_versions(sandbox.codebase_id)) == 1
    audit = cli(server, "audit")
    assert "refusal" in audit and "forged" in audit and "forged" in server.log()
    for text in (audit, cli(server, "audit", "--json"), server.log()):
        assert not any(
            secret in text for secret in (token, "env-secret", "stdin-secret", "\x1b", "\x9b", "\n2099")
        )


def test_json_logs_carry_the_request_id_of_an_error(own_server):
    server = own_server({"logging": {"format": "json"}})
    with pytest.raises(af.SandboxNotFoundError) as caught:
        af.SandboxClient(server.endpoint).get_sandbox("nope")
    (line,) = [
        each
        for each in map(json.loads, server.log().splitlines())
        if each.get("request_id") == caught.value.request_id
    ]
    assert (line["caller"], line["tenant"]) == ("uid:0", "default") and "sandbox_not_found" in line["message"]


def test_retention(own_server):
    server = own_server({"audit": {"retention": "2s"}, "sandbox": {"cleanup_interval": "100ms"}})
    sandbox = start(server)
    assert list(sandbox.client.audit())
    wait_until(lambda: not list(sandbox.client.audit()))


def test_audit_follows(harness):
    sandbox = start(harness.server)
    command = [CLI, "--endpoint", harness.server.endpoint, "audit", sandbox.id, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        assert '"created"' in following.stdout.readline()
        sandbox.run("echo later")
        assert any('command="echo later"' in line for line in following.stdout)
        following.terminate()


def test_top(harness):
    idle, busy = start(harness.server), start(harness.server)
    busy.run("touch a.key b.key 2>/dev/null; true")
    busy.start_command(
        "python -c 'x = b\"x\" * (50 << 20); print(flush=True)\nwhile True: pass'"
    ).read_output(20)
    _, first, second = (line.split() for line in cli(harness.server, "top", "--interval", "0.5").splitlines())
    assert (first[0], first[4], first[-1], second[0], second[2], second[-1]) == (
        busy.id,
        "MB",
        "2",
        idle.id,
        "0%",
        "0",
    )
    assert int(first[2].rstrip("%")) > 5 and float(first[3]) > 50


def test_metrics(own_server):
    server = own_server()
    sandbox = start(server)
    with pytest.raises(af.PermissionDeniedError):
        sandbox.run("touch a.key")
    with pytest.raises(af.SandboxNotFoundError):
        sandbox.client.get_sandbox("nope")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{server.rest}/metrics"
    ) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["agentfense_sandboxes", "running"] == values["agentfense_events_total", "denial"] == 1
    assert (
        values["agentfense_calls_total", "sandbox_not_found", "GetSandbox"]
        == values["agentfense_call_seconds_count", "Exec"]
        == 1
    )
    assert values[("agentfense_stored_bytes",)] == sandbox.codebase.size
