import ctypes
import os
import re
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from ipaddress import ip_address

import agentfense
import grpc
import pytest

import agentfense_client as af
from agentfense_runtimes.network.socket_owner import owner_of
from tests.callers import gets_in, http_status, new_token, tokens
from tests.server_process import CHECKOUT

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
