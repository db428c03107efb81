"""REST, through curl."""

import json
import os
import re
import socket
import subprocess

import pytest

from agentfense_proto.methods import METHODS
from tests.harness import programs
from tests.server_process import wait_until


def curl(server, path, *options, stdin=b""):
    command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        "--path-as-is",
        "-w",
        "\n%{http_code}",
        *options,
        f"http://{server.rest}{path}",
    ]
    body, _, status = subprocess.run(command, input=stdin, capture_output=True, check=True).stdout.rpartition(
        b"\n"
    )
    return int(status), body


@pytest.fixture
def rest(harness):
    def call(path, body=None, *options, status=200, stdin=b""):
        data = [] if body is None else ["-d", body if isinstance(body, str) else json.dumps(body)]
        answer = curl(harness.server, path, *data, *options, stdin=stdin)
        assert answer[0] == status, answer
        return json.loads(answer[1])

    return call


def test_from_an_upload_to_a_result(rest, harness):
    codebase = rest("/v1/codebases", {"name": "demo", "owner_id": "me"})["id"]
    stored = rest(
        f"/v1/codebases/{codebase}/files/src/a%20b.sh", None, "--data-binary", "#!/bin/sh\necho hi > out"
    )
    assert (stored["filePath"], stored["size"]) == ("src/a b.sh", "23")
    request = {"codebaseId": codebase, "labels": {"agentfense.preset": "development"}, "expires_in": "60s"}
    sandbox = rest("/v1/sandboxes", request)["id"]
    assert rest(f"/v1/sandboxes/{sandbox}/start", None, "-X", "POST")["status"] == "SANDBOX_STATUS_RUNNING"
    result = rest(
        f"/v1/sandboxes/{sandbox}/exec", {"command": "'src/a b.sh'; echo done", "sandbox_id": "ignored"}
    )
    assert (result["stdout"], result["exitCode"]) == ("done\n", 0)
    assert curl(harness.server, f"/v1/codebases/{codebase}/files/out") == (200, b"hi\n")
    listed = rest(f"/v1/codebases/{codebase}/files?recursive=true&path=src")["files"]
    assert [each["path"] for each in listed] == ["src/a b.sh"]
    session = rest(f"/v1/sandboxes/{sandbox}/sessions", {})["id"]
    assert rest(f"/v1/sessions/{session}/exec", {"command": "exit 3"})["exitCode"] == 3
    assert len(rest("/v1/codebases?owner_id=me&pageSize=1")["codebases"]) == 1
    for path in (f"/v1/sandboxes/{sandbox}", f"/v1/codebases/{codebase}"):
        assert rest(path, None, "-X", "DELETE") == {}
    assert rest("/v1/sandboxes")["sandboxes"] == []


def test_a_large_file_of_unknown_length(rest, harness):
    path, content = f"/v1/codebases/{harness.codebase().id}/files/big", os.urandom(1 << 20) * 70
    assert rest(path, None, "-T", "-", stdin=content)["size"] == str(len(content))
    assert curl(harness.server, path) == (200, content)


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 10\r\n\r\n12345", b"Transfer-Encoding: chunked\r\n\r\n5\r\n12345\r\n"]
)
def test_a_broken_upload_changes_nothing(harness, framing):
    codebase = harness.codebase({"f": "old"})
    blobs = harness.server.data / "codebases" / codebase.id
    host, port = harness.server.rest.split(":")
    with socket.create_connection((host, port)) as connection:
        connection.sendall(
            f"PUT /v1/codebases/{codebase.id}/files/f HTTP/1.1\r\nHost: localhost\r\n".encode() + framing
        )
        wait_until(lambda: len(os.listdir(blobs)) == 2)
    wait_until(lambda: len(os.listdir(blobs)) == 1)
    assert harness.files(codebase.id) == {"f": "old"}


def test_errors_are_those_of_grpc(rest, harness, sandbox):
    for command, status in (("echo x > .env", 403), ("sleep 9", 504)):
        over_grpc = harness.error(
            "Exec", sandbox_id=sandbox.id, command=command, timeout={"nanos": 300_000_000}
        )
        answer = rest(
            f"/v1/sandboxes/{sandbox.id}/exec", {"command": command, "timeout": "0.3s"}, status=status
        )
        over_grpc.request_id = answer["attributes"]["request_id"]
        assert answer == json.loads(json.dumps(over_grpc.as_json()))
    assert rest("/v1/sandboxes/nope", status=404)["attributes"]["sandbox_id"] == "nope"
    assert rest(f"/v1/codebases/{sandbox.codebase_id}/files/../../x", status=400)["code"] == "invalid_path"
    assert rest(f"/v1/codebases/{sandbox.codebase_id}/files/x", status=404)["code"] == "file_not_found"


@pytest.mark.parametrize(
    ("body", "named"),
    [("{", "Expecting"), ("[]", "object"), ('{"nmae": "x"}', "nmae"), ('{"name": 1}', "name")],
)
def test_a_bad_body_is_named(rest, body, named):
    assert named in rest("/v1/codebases", body, status=400)["message"]


def test_a_wrong_route_or_verb(rest):
    assert "openapi" in rest("/v2/nope", status=404)["hint"]
    assert rest("/v1/codebases", None, "-X", "PATCH", status=405)["code"] == "unsupported_call"


def test_a_client_that_hangs_up_cancels_its_command(harness, sandbox):
    url = f"http://{harness.server.rest}/v1/sandboxes/{sandbox.id}/exec"
    with subprocess.Popen(["curl", "-s", "--noproxy", "*", "-d", '{"command": "sleep 600"}', url]) as client:
        wait_until(lambda: programs(sandbox) == ["600"])
        client.kill()
    wait_until(lambda: programs(sandbox) == [])


@pytest.mark.parametrize(
    "header",
    [
        "Origin: https://example.com",
        "Origin: null",
        "Origin: http://localhost:3000",
        "Host: example.com",
        "Host: localhost.example.com",
        "Host: 127.0.0.1.example.com:8080",
        "Sec-Fetch-Site: cross-site",
    ],
)
def test_a_web_page_cannot_use_it(rest, harness, header):
    for body in (None, {"name": "n"}):
        assert rest("/v1/codebases", body, "-H", header, status=403)["code"] == "access_denied"
    assert harness.client.list_codebases() == []


def test_health_and_openapi(rest):
    assert rest("/health", None, "-H", "Host: localhost:8080") == {"status": "ok"}
    document = rest("/openapi.json")
    operations = {each["operationId"] for verbs in document["paths"].values() for each in verbs.values()}
    unary = {
        name
        for name, method in METHODS.items()
        if not method.client_streaming and not method.server_streaming
    }
    assert operations == unary | {"UploadFiles", "DownloadFile", "Diff", "Health"}
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document))) == set(
        document["components"]["schemas"]
    )
    assert document["components"]["schemas"]["ExecResult"]["properties"]["exitCode"]["type"] == "integer"
