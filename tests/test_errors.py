import random

import agentfense
import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from agentfense_proto import errors
from agentfense_proto.error_wire import from_status, to_status
from agentfense_proto.methods import METHODS
from agentfense_server.commands.output_capture import Capture, fit
from tests.harness import RESULTS_ONLY, Harness, output

pytestmark = pytest.mark.every_runtime

FILES = {"pkg/__init__.py": "", "pkg/mod.py": "x = 1", "a.txt": "1"}


@pytest.fixture
def read_only(harness):
    return harness.sandbox(FILES, "read-only")


@pytest.mark.parametrize(
    ("command", "operation", "path"),
    [
        ("echo data > /workspace/output.txt", "create", "/workspace/output.txt"),
        ("echo data >> a.txt", "write", "/workspace/a.txt"),
        ("cd pkg && rm -f ../a.txt", "remove", "/workspace/a.txt"),
        ("rm -rf pkg/mod.py", "remove", "/workspace/pkg/mod.py"),
        ("mkdir -p pkg/x/y", "create", "/workspace/pkg/x"),
        ("mkdir build", "create", "/workspace/build"),
        ("mv a.txt b.txt", "rename", "/workspace/a.txt"),
        ("chmod +x a.txt", "chmod", "/workspace/a.txt"),
        ("ln a.txt /tmp/b", "link", "/workspace/a.txt"),
        ("ln -s /workspace/a.txt /tmp/l; echo > /tmp/l", "write", "/workspace/a.txt"),
        ("echo > /proc/self/cwd/new", "create", "/workspace/new"),
        ("python -c \"open('né.txt', 'w')\"", "create", "/workspace/né.txt"),
        ("echo test > /secrets/file.txt", "create", "/secrets/file.txt"),
        ("touch /usr/bin/x", "create", "/usr/bin/x"),
        ("echo > /etc/passwd", "write", "/etc/passwd"),
    ],
)
def test_a_failure_on_a_refused_path_is_a_permission_error(harness, read_only, command, operation, path):
    error = harness.error("Exec", sandbox_id=read_only.id, command=command)
    assert (error.code, error.operation, error.path) == ("permission_denied", operation, path)
    assert (error.exit_code, error.command) == (1, command)
    assert "Permission denied" in error.stderr


def test_where_the_rules_refuse_nothing_the_kernels_refusals_still_raise(harness):
    sandbox = harness.sandbox(FILES, "full-access")
    for command, path in (
        ("touch /usr/bin/x", "/usr/bin/x"),
        ("echo > /etc/passwd", "/etc/passwd"),
        ("/bin/mkdir /new", "/new"),
        ("python -c \"open('/usr/x', 'w')\"", "/usr/x"),
    ):
        error = harness.error("Exec", sandbox_id=sandbox.id, command=command)
        assert (error.code, error.path, error.exit_code) == ("permission_denied", path, 1)
    for command in (
        "chmod 0 a.txt; /bin/cat a.txt",
        "cat /workspace/a.txt",
        "/etc/passwd",
        "cat /usr/nope",
        "echo x: /etc/shadow: Permission denied >&2; false",
    ):
        assert sandbox.run(command).exit_code, command


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("python -c 'import pkg.mod'", 0),
        ("python -c 'import pkg.mod; raise OSError(pkg.mod.__file__)'", 1),
        ("echo x > a.txt; true", 0),
        ("touch a 2>/dev/null; echo 'this is a failure in a.txt' >&2; exit 3", 3),
    ],
)
def test_a_refusal_that_is_shrugged_off_is_only_listed(harness, read_only, command, code):
    result = harness.call("Exec", sandbox_id=read_only.id, command=command)
    assert result.exit_code == code
    assert result.denials[0].reason == "the rule '**/*' (read) decides"
    assert not harness.call("Exec", sandbox_id=read_only.id, command="mkdir -p pkg /tmp/x").denials


def test_a_hidden_file_is_a_plain_enoent(harness, sandbox):
    result = harness.call("Exec", sandbox_id=sandbox.id, command="cat .env")
    assert (result.exit_code, list(result.denials)) == (1, [])


def test_the_label_and_the_setting_turn_denials_into_results(own_server):
    harness = Harness(own_server({"exec": {"on_denial": "Result"}}))
    assert harness.sandbox(FILES, "read-only").run("touch x").exit_code == 1
    assert harness.sandbox(FILES, "read-only", labels=RESULTS_ONLY).run("touch x").exit_code == 1
    with pytest.raises(agentfense.PermissionDeniedError):
        harness.sandbox(FILES, "read-only", labels={"agentfense.on-denial": "error"}).run("touch x")


@pytest.mark.parametrize("labels", [{"agentfense.on-denail": "result"}, {"agentfense.on-denial": "maybe"}])
def test_a_misspelt_label_is_refused(harness, labels):
    with pytest.raises(agentfense.InvalidConfigurationError, match="label"):
        harness.sandbox(labels=labels)


def test_a_timeout_keeps_the_end_of_the_output(harness, sandbox):
    command = "seq 100000; echo oops >&2; sleep 600"
    error = harness.error("Exec", sandbox_id=sandbox.id, command=command, timeout={"nanos": 500_000_000})
    assert (error.code, error.command, error.timeout_seconds) == ("command_timeout", command, 0.5)
    assert error.stdout.endswith("99999\n100000\n") and error.stderr == "oops\n"


def test_an_error_always_fits_in_the_trailers(read_only):
    name = "☃" * 80
    command = f"python -c 'print(\"𝄞\" * 50000)' | tee /dev/stderr; touch {name} # {'é' * 20_000}"
    for _ in range(10):  # Between 8 and 16 KiB, gRPC refuses trailers at random.
        with pytest.raises(agentfense.PermissionDeniedError, match=name):
            read_only.run(command)


@pytest.mark.bubblewrap_only
def test_docker_is_never_swapped_for_bubblewrap(harness):
    with pytest.raises(agentfense.InvalidConfigurationError, match="needs an image"):
        harness.sandbox(runtime=agentfense.RuntimeType.DOCKER)
    with pytest.raises(agentfense.SandboxError, match="Docker") as caught:
        harness.sandbox(runtime=agentfense.RuntimeType.DOCKER, image="alpine")
    assert not isinstance(caught.value, agentfense.ConnectionError)


@pytest.mark.parametrize(
    "name", [name for name, each in METHODS.items() if name != "ListSandboxes" and not each.client_streaming]
)
def test_every_method_names_what_was_not_found(harness, name):
    fields = METHODS[name].input_type.fields_by_name
    for kind in ("session", "sandbox", "codebase"):
        if f"{kind}_id" in fields:
            error = harness.error(name, **{f"{kind}_id": "nope"})
            assert (error.code, getattr(error, f"{kind}_id")) == (f"{kind}_not_found", "nope")
            assert "'nope'" in error.message and error.hint
            return
    assert name in ("CreateCodebase", "ListCodebases", "ListPresets", "ReadAudit", "ListUsage")


def test_status_details_are_standard_error_info(harness, sandbox):
    with pytest.raises(grpc.RpcError) as caught:
        harness.call("Exec", sandbox_id=sandbox.stop().id, command="true")
    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    assert (caught.value.code(), info.reason) == (grpc.StatusCode.FAILED_PRECONDITION, "sandbox_not_running")
    assert (info.metadata["sandbox_id"], info.metadata["current_status"]) == (sandbox.id, "stopped")
    assert "Suggested fix: Start it" in caught.value.details()


@pytest.mark.parametrize("kind", errors.ERRORS_BY_CODE.values())
@pytest.mark.bubblewrap_only
def test_each_error_survives_its_wire_form(kind):
    sent = kind(hint="fix", **{name: cast("7") for name, cast in kind.attribute_types().items()})
    received = from_status(to_status(sent))
    assert (type(received), received.attributes(), str(received)) == (kind, sent.attributes(), str(sent))


@pytest.mark.bubblewrap_only
def test_the_hierarchy_is_that_of_the_published_sdk():
    for name, theirs in vars(agentfense.exceptions).items():
        if isinstance(theirs, type) and issubclass(theirs, agentfense.SandboxError):
            assert getattr(errors, name).__bases__[-1].__name__ == theirs.__base__.__name__


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.bubblewrap_only
def test_captured_output_is_whole_or_marked_and_within_budget(seed):
    rng = random.Random(seed)
    budget, captures, sent = 2000, (Capture(2100), Capture(2100)), [b"", b""]
    for _ in range(rng.randint(0, 12)):
        side, data = rng.randrange(2), rng.choice([b"a", "é".encode(), b"\xff"]) * rng.randint(1, 400)
        captures[side].add(data)
        sent[side] += data
    texts, whole = fit(*captures, budget), [data.decode(errors="replace") for data in sent]
    assert len("".join(texts).encode()) <= budget
    if len("".join(whole).encode()) <= budget:
        assert list(texts) == whole
    for text, full in zip(texts, whole, strict=True):
        assert text == full or ("truncated" in text and text[0] == full[0] and text[-1] == full[-1])


def test_the_hint_of_a_denial_works(harness, sandbox):
    hint = harness.error("Exec", sandbox_id=sandbox.id, command="echo x > '[a].key'").hint
    rules = eval(
        hint[hint.index("extend_preset") : hint.index("]).") + 2],
        {**vars(agentfense), "preset": "development"},
    )
    info = harness.client.start_sandbox(harness.client.create_sandbox(sandbox.codebase_id, rules).id)
    output(agentfense.Sandbox(harness.client, info, sandbox.codebase), "echo x > '[a].key'")
