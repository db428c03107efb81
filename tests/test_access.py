import ctypes
import os
import re
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address

import agentfense
import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import agentfense_client as af
from agentfense_proto.methods import METHODS
from agentfense_runtimes.network.socket_owner import owner_of
from agentfense_server.access.principal import SCOPE_OF_METHOD
from tests.harness import Harness, error_of
from tests.server_process import CHECKOUT, SERVER, wait_until

NOBODY, STRANGER = 65534, 4321
OUTSIDE = "192.0.2.1"  # An address that exists only in the server's own network namespace.
OWN_NETWORK = [
    "unshare",
    "--net",
    "sh",
    "-c",
    f'ip link set lo up && ip addr add {OUTSIDE} dev lo && exec "$@"',
    "sh",
]


@pytest.fixture
def relay():
    """Gives an endpoint whose connections reach the server as another user's, or from inside its namespace."""
    listeners = []

    def open_to(server, address, *, uid=0, host="127.0.0.1"):
        def dial():
            with open(f"/proc/{server.process.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            far = socket.socket()
            os.fchown(far.fileno(), uid, uid)
            far.connect((host, int(address.rpartition(":")[2])))
            return far

        def carry(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        def accept(listener):
            with suppress(OSError):
                while True:
                    near, far = listener.accept()[0], dial()
                    for ends in ((near, far), (far, near)):
                        threading.Thread(target=carry, args=ends, daemon=True).start()

        listeners.append(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, args=listeners[-1:], daemon=True).start()
        return f"localhost:{listeners[-1].getsockname()[1]}"

    yield open_to
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()


def tokens(server, *arguments):
    return subprocess.run(
        [SERVER, "token", *arguments, "--data-dir", server.data], capture_output=True, text=True, check=True
    ).stdout.strip()


def new_token(server, tenant, *more):
    return tokens(server, "create", "--tenant", tenant, *more)


def gets_in(endpoint, credentials=False):
    with af.SandboxClient(endpoint, credentials, retry=af.RetryPolicy(attempts=1)) as client:
        try:
            client.list_codebases()
        except af.AccessDeniedError:
            return False
    return True


def http_status(url, *options):
    command = ["curl", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", *options, url]
    return int(subprocess.run(command, capture_output=True).stdout)


def test_a_stranger_on_this_host_is_told_how_to_get_access(server, relay):
    endpoint = relay(server, server.endpoint, uid=STRANGER)
    with pytest.raises(
        agentfense.PermissionDeniedError, match=rf"(?s)uid {STRANGER}.*usermod -aG agentfense"
    ):
        agentfense.SandboxClient(endpoint).list_codebases()
    rest = relay(server, server.rest, uid=STRANGER)
    assert [http_status(f"http://{rest}{path}") for path in ("/v1/codebases", "/metrics", "/health")] == [
        403,
        403,
        200,
    ]
    assert http_status(f"http://{rest}/v1/codebases/x/files/y", "-d", "z") == 403


def test_who_gets_in_without_credentials(own_server, relay):
    server = own_server({"access": {"group": "nogroup", "uids": [1002]}}, environment={"SUDO_UID": "1001"})
    allowed = {0: True, 1001: True, 1002: True, NOBODY: True, STRANGER: False, 60_900: False}
    assert {uid: gets_in(relay(server, server.endpoint, uid=uid)) for uid in allowed} == allowed
    assert {
        uid: http_status(f"http://{relay(server, server.rest, uid=uid)}/v1/codebases") == 200
        for uid in allowed
    } == allowed


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("ending", ["close", "reset", "half close"])
def test_a_caller_that_sends_and_closes_is_no_one(host, ending):
    with socket.create_server(
        (host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
    ) as listener:
        caller = socket.create_connection(listener.getsockname()[:2])
        os.fchown(caller.fileno(), STRANGER, STRANGER)
        ends = [(ip_address(host), end.getsockname()[1]) for end in (caller, listener)]
        with listener.accept()[0], caller:
            assert owner_of(*ends) == STRANGER
            if ending == "reset":
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            caller.shutdown(socket.SHUT_WR) if ending == "half close" else caller.close()
            assert owner_of(*ends) is None
        assert owner_of(ends[1], ends[0]) is None  # Nor does root's listening socket stand in for anyone.


def test_tokens_are_made_listed_and_revoked_while_it_runs(server, relay):
    endpoint = relay(server, server.endpoint, uid=STRANGER)
    token, brief = (
        new_token(server, "acme", "--name", "build farm"),
        new_token(server, "acme", "--expires-in", "1ms"),
    )
    assert [gets_in(endpoint, af.Credentials(each, tls=False)) for each in (token, brief, token + "x")] == [
        True,
        False,
        False,
    ]
    assert not gets_in(server.endpoint, af.Credentials("wrong", tls=False))
    listing = tokens(server, "list")
    assert re.search(r"acme +audit,exec,read,write +never +build farm", listing)
    assert token not in listing and not any(
        token.encode() in path.read_bytes() for path in server.data.glob("*.db*")
    )
    tokens(server, "revoke", token.split("_")[1])
    assert not gets_in(endpoint, af.Credentials(token, tls=False))
    with pytest.raises(af.InvalidConfigurationError, match="without TLS"):
        af.SandboxClient("server.invalid:9000", af.Credentials(token, tls=False))


@pytest.fixture
def certificates(tmp_path):
    def make(name, *signer):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        more = [
            "-addext",
            "subjectAltName=DNS:localhost",
            "-subj",
            f"/CN={name.removeprefix('forged-')}",
            "-out",
            f"{name}.crt",
        ]
        subprocess.run(
            ["openssl", "req", "-x509", *key, *more, *signer], cwd=tmp_path, check=True, capture_output=True
        )

    for name in ("ca", "forged-runner"):
        make(name)
    for name in ("server", "runner", "unlisted"):
        make(name, "-CA", "ca.crt", "-CAkey", "ca.key")
    return tmp_path


def test_remote_callers_need_a_token_or_a_certificate_over_tls(own_server, relay, certificates):
    files = {"cert_file": "server.crt", "key_file": "server.key", "client_ca_file": "ca.crt"}
    tls = {key: str(certificates / name) for key, name in files.items()} | {
        "grpc_addr": ":1",
        "mutual_grpc_addr": ":2",
        "http_addr": ":3",
    }
    config = {"server": {"tls": tls}, "access": {"certificates": {"runner": {"tenant": "ci"}}}}
    server = own_server(config, prefix=OWN_NETWORK, host="0.0.0.0")
    plain, plain_rest, secure, mutual, https = (
        relay(server, each, host=OUTSIDE) for each in (server.endpoint, server.rest, ":1", ":2", ":3")
    )
    token, ca = new_token(server, "acme"), certificates / "ca.crt"

    def named(name):
        return af.Credentials(
            ca_file=ca, cert_file=certificates / f"{name}.crt", key_file=certificates / f"{name}.key"
        )

    assert gets_in(relay(server, server.endpoint))
    assert not gets_in(relay(server, server.endpoint, host="127.0.0.2"))
    assert not gets_in(plain) and not gets_in(plain, af.Credentials(token, tls=False))
    assert not gets_in(secure, af.Credentials(ca_file=ca)) and not gets_in(mutual, named("unlisted"))
    assert gets_in(secure, af.Credentials(token, ca)) and gets_in(mutual, named("runner"))
    with pytest.raises(af.ConnectionError):
        gets_in(mutual, named("forged-runner"))

    bearer, url = ["-H", f"Authorization: Bearer {token}"], f"https://{https}/v1/codebases"
    assert (
        http_status(f"http://{plain_rest}/v1/codebases")
        == http_status(f"http://{plain_rest}/v1/codebases", *bearer)
        == 403
    )
    with_certificate = ["--cert", certificates / "runner.crt", "--key", certificates / "runner.key"]
    assert [http_status(url, "--cacert", ca, *options) for options in ([], bearer, with_certificate)] == [
        403,
        200,
        200,
    ]

    variables = {"AGENTFENSE_ENDPOINT": secure, "AGENTFENSE_TOKEN": token, "AGENTFENSE_CA_FILE": str(ca)}
    command = [CHECKOUT / ".venv/bin/agentfense", "run", CHECKOUT / "examples/shop", "whoami"]
    assert (
        subprocess.run(command, input=b"", capture_output=True, env=os.environ | variables).stdout
        == b"agent\n"
    )


def test_a_trusted_network_lets_the_published_sdk_in(own_server, relay):
    access = {"trusted_networks": [{"network": "192.0.2.0/24", "tenant": "lab", "scopes": ["read"]}]}
    server = own_server({"access": access}, prefix=OWN_NETWORK, host="")
    af.SandboxClient(relay(server, server.endpoint)).create_codebase("the operator's", "root")
    client = agentfense.SandboxClient(relay(server, server.endpoint, host=OUTSIDE))
    assert client.list_codebases() == []
    with pytest.raises(agentfense.PermissionDeniedError, match="scope 'write'"):
        client.create_codebase("n", "o")


def naming(message, ids):
    """Fills in every field that names an object, at any depth."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ids:
            setattr(message, field.name, ids[field.name])
        elif (
            field.message_type
            and field.message_type.fields_by_name.keys() & ids.keys()
            and not field.is_repeated
        ):
            naming(getattr(message, field.name), ids)
    return message


def answer(harness, name, ids, token):
    method = METHODS[name]
    request = naming(GetMessageClass(method.input_type)(), ids)
    try:
        response = harness.method(name)(
            iter([request]) if method.client_streaming else request,
            metadata=[("authorization", f"Bearer {token}")],
        )
        return str(list(response) if method.server_streaming else response)
    except grpc.RpcError as failure:
        return error_of(failure)


@pytest.fixture
def theirs(harness):
    credentials = af.Credentials(new_token(harness.server, "victim"), tls=False)
    sandbox = af.Sandbox.from_local(
        CHECKOUT / "examples/shop", "development", endpoint=harness.server.endpoint, secure=credentials
    )
    session, command = sandbox.session(), sandbox.start_command("sleep 600")
    ids = {
        "codebase_id": sandbox.codebase_id,
        "sandbox_id": sandbox.id,
        "of_sandbox": sandbox.id,
        "session_id": session.id,
    }
    yield ids | {"command_id": command.id}
    assert session.exec("cat prices.py").stdout == (CHECKOUT / "examples/shop/prices.py").read_text()
    assert not command.read_output().has_ended and len(sandbox.client.list_sandboxes()) == 1


def test_no_method_shows_or_touches_another_tenants_objects(harness, theirs):
    token = new_token(harness.server, "intruder", "--scopes", ",".join(set(SCOPE_OF_METHOD.values())))
    absent = {field: f"{value[:-4]}xxxx" for field, value in theirs.items()}
    for name, method in METHODS.items():
        id_fields = {field.name for field in method.input_type.fields if field.name.endswith("_id")}
        assert id_fields <= {*theirs, "owner_id", "kept_version_id", "after_id", "snapshot_id"}, (
            f"{name} names a new kind of object"
        )
        outcome, for_nothing = (answer(harness, name, ids, token) for ids in (theirs, absent))
        if str(naming(GetMessageClass(method.input_type)(), theirs)) and name != "ReadAudit":
            assert outcome.code == for_nothing.code and outcome.code.endswith("_not_found"), name
        else:
            assert not any(value in outcome for value in theirs.values()), name
        assert not any(value in str(answer(harness, name, {}, token)) for value in theirs.values()), name


def test_every_method_needs_its_scope(harness, theirs):
    assert SCOPE_OF_METHOD.keys() == METHODS.keys()
    scopes = set(SCOPE_OF_METHOD.values())
    lacking = {
        scope: new_token(harness.server, "victim", "--scopes", ",".join(scopes - {scope, "exec"}))
        for scope in scopes
    }
    for name, scope in SCOPE_OF_METHOD.items():
        assert answer(harness, name, theirs, lacking[scope]).code == "access_denied", name


def test_a_token_for_an_agent_cannot_go_around_the_rules(harness, theirs):
    credentials = af.Credentials(new_token(harness.server, "victim", "--scopes", "exec"), tls=False)
    sandbox = af.Sandbox.connect(theirs["sandbox_id"], harness.server.endpoint, credentials)
    assert sandbox.run("ls pr*").stdout == "prices.py\n"
    for around in (
        lambda: sandbox.client.download_file(sandbox.codebase_id, "secrets/token.txt"),
        lambda: sandbox.client.create_sandbox(sandbox.codebase_id),
    ):
        with pytest.raises(af.AccessDeniedError):
            around()


def test_tenants_have_their_own_idempotency_keys_and_rest_keeps_them_apart(harness, theirs):
    first, second = (new_token(harness.server, tenant) for tenant in ("one", "two"))
    made = [
        harness.method("CreateCodebase")(
            harness.request("CreateCodebase", idempotency_key="same"),
            metadata=[("authorization", f"Bearer {token}")],
        ).id
        for token in (first, first, second)
    ]
    assert made[0] == made[1] != made[2]
    url, bearer = (
        f"http://{harness.server.rest}/v1/codebases/{theirs['codebase_id']}",
        ["-H", f"Authorization: Bearer {first}"],
    )
    assert {
        http_status(url + path, *bearer, *more)
        for path, *more in ([""], ["/files/prices.py"], ["/files/prices.py", "-d", "x"])
    } == {404}
    assert http_status(f"http://{harness.server.rest}/metrics", *bearer) == 403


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


def test_callers_without_access_cannot_hold_threads(harness):
    never = threading.Event()
    silent = harness.channel.stream_unary("/sandbox.v1.CodebaseService/ListCodebases")
    calls = [
        silent.future(iter(never.wait, True), metadata=[("authorization", "Bearer x")]) for _ in range(20)
    ]
    try:
        assert {call.exception(10).code() for call in calls} == {grpc.StatusCode.PERMISSION_DENIED}
    finally:
        never.set()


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
