"""Each scenario and pattern that users of the AgentFense SDK were promised, sync and async."""

import logging
import socket
from datetime import timedelta

import pytest

import agentfense_client as af
from tests.server_process import wait_until
from tests.test_limits import HOG, limited


def raised(kind, call, *args, **kwargs):
    with pytest.raises(kind) as caught:
        call(*args, **kwargs)
    error = caught.value
    assert isinstance(error, af.SandboxError)
    assert type(error.grpc_code) is int and error.message and error.hint and error.code
    assert error.details is None or isinstance(error.details, str)
    return error


@pytest.fixture(
    params=["run", "stream", "exec_stream", "streamed stdin", "background", "session", "session stream"]
)
def run(request):
    """Every way to run a command."""
    return {
        "run": lambda sandbox, text, timeout=60: sandbox.run(text, timeout),
        "stream": lambda sandbox, text, timeout=60: list(sandbox.stream(text, timeout=timeout)),
        "exec_stream": lambda sandbox, text, timeout=60: list(sandbox.exec_stream(text, timeout=timeout)),
        "streamed stdin": lambda sandbox, text, timeout=60: sandbox.exec(text, [b"x"], timeout=timeout),
        "background": lambda sandbox, text, timeout=60: sandbox.start_command(text, timeout=timeout).wait(),
        "session": lambda sandbox, text, timeout=60: sandbox.session().exec(text, timeout),
        "session stream": lambda sandbox, text, timeout=60: list(sandbox.session().stream(text, timeout)),
    }[request.param]


def test_connection_error(from_local):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{unused.getsockname()[1]}"
        error = raised(af.ConnectionError, from_local, endpoint=endpoint)
    assert (error.endpoint, error.grpc_code, error.retryable) == (endpoint, 14, True)
    assert "refused" in error.details


def test_timeout(from_local, run):
    error = raised(af.CommandTimeoutError, run, from_local(), "echo so far; sleep 100", 0.3)
    assert (error.command, error.timeout_seconds, error.stdout) == ("echo so far; sleep 100", 0.3, "so far\n")


def test_permission_denied(from_local, run):
    command = "echo out; echo 'data' > /workspace/output.txt"
    error = raised(af.PermissionDeniedError, run, from_local("read-only"), command)
    assert (error.operation, error.path, error.rule) == ("create", "/workspace/output.txt", "**/*")
    assert (error.exit_code, error.stdout, error.category) == (1, "out\n", "policy")
    assert "Permission denied" in error.stderr and "'**/*' (read)" in error.message


def test_not_running(from_local, run):
    sandbox = from_local(auto_start=False)
    assert raised(af.SandboxNotRunningError, run, sandbox, "ls").current_status == "pending"
    sandbox.start().client.stop_sandbox(sandbox.id)
    error = raised(af.SandboxNotRunningError, run, sandbox, "ls")
    assert (error.sandbox_id, error.current_status) == (sandbox.id, "stopped")
    assert error.commands == (f"agentfense start {sandbox.id}",)
    sandbox.start()
    assert sandbox.run("ls").success


def test_an_oom_kill_is_caught_both_ways(classes, harness, run):
    sandbox = classes[0].connect(limited(harness).id, harness.server.endpoint)
    error = raised(af.ResourceLimitExceededError, run, sandbox, HOG)
    assert isinstance(error, af.CommandExecutionError)
    assert (error.resource_type, error.limit, error.exit_code) == ("memory", str(64 << 20), 137)
    sandbox.destroy()


def test_too_many_processes_raise_and_a_cpu_quota_does_not(classes, harness):
    with classes[0].connect(
        limited(harness, pids=16, cpu_quota=20_000).id, harness.server.endpoint
    ) as sandbox:
        error = raised(af.ResourceLimitExceededError, sandbox.run, "sh -c 'while :; do sleep 9 & done'")
        assert (error.resource_type, error.limit) == ("pids", "16")
        assert sandbox.run("for ((i = 0; i < 30000; i++)); do :; done").success


@pytest.mark.parametrize(
    ("command", "code", "named"),
    [
        ("python -c 'import nope'", 1, "ModuleNotFoundError"),
        ("nope", 127, "not found"),
        ("./app.py", 126, "app.py"),
        ("if", 2, "syntax"),
        ("kill -INT $$", 130, ""),
    ],
)
def test_raise_on_error(from_local, command, code, named):
    sandbox = from_local()
    assert sandbox.run(command).exit_code == code
    error = raised(af.CommandExecutionError, sandbox.run, command, raise_on_error=True)
    assert (error.command, error.exit_code, error.stdout) == (command, code, "")
    assert named in error.stderr


def test_an_error_keeps_all_the_output_and_prints_only_its_end(from_local):
    whole = "".join(f"{number}\n" for number in range(1, 200_001))
    error = raised(
        af.PermissionDeniedError, from_local("read-only").run, "seq 200000; seq 200000 >&2; touch x"
    )
    assert (
        error.stdout == whole
        and error.stderr.startswith(whole)
        and error.result.denials[0].path == "/workspace/x"
    )
    assert len(str(error)) < 2000


def test_sandbox_not_found(classes, from_local, harness):
    error = raised(af.SandboxNotFoundError, classes[0].connect, "sb_invalid_id", harness.server.endpoint)
    assert error.sandbox_id == "sb_invalid_id"
    destroyed, expired = from_local(), from_local(expires_in=timedelta(seconds=0.5))
    destroyed.destroy()
    wait_until(lambda: not harness.client.list_sandboxes())
    for gone in (destroyed, expired):
        assert raised(af.SandboxNotFoundError, gone.run, "ls").sandbox_id == gone.id
    expired.destroy()
    assert harness.client.list_codebases() == []


def test_codebase_and_file_not_found(client):
    assert raised(af.CodebaseNotFoundError, client.get_codebase, "cb_invalid").codebase_id == "cb_invalid"
    codebase = client.create_codebase("n", "o")
    error = raised(af.FileNotFoundError, client.download_file, codebase.id, "nonexistent.txt")
    assert (error.codebase_id, error.file_path) == (codebase.id, "nonexistent.txt")
    assert isinstance(error, af.CodebaseError)


def test_each_cause_of_a_failed_upload_is_an_upload_error(classes, small_disk, own_server):
    server = own_server({"storage": {"max_file_size": "70m"}}, data=small_disk)
    with classes[1](server.endpoint) as client:
        codebase = client.create_codebase("n", "o")
        for path, size, code in [
            ("../x", 1, "invalid_upload_path"),
            ("large.zip", 71 << 20, "upload_limit_exceeded"),
            ("fills.zip", 69 << 20, "upload_limit_exceeded"),
        ]:
            error = raised(af.UploadError, client.upload_file, codebase.id, path, bytes(size))
            assert (error.code, error.file_path, error.codebase_id) == (code, path, codebase.id)
        assert client.list_files(codebase.id) == []


def test_sessions_not_found_and_closed(client, from_local):
    assert (
        raised(af.SessionNotFoundError, client.get_session, "session_invalid").session_id == "session_invalid"
    )
    sandbox = from_local()
    session = sandbox.session()
    session.close()
    assert raised(af.SessionClosedError, session.exec, "ls").session_id == session.id
    with sandbox.session() as new:
        assert new.exec("ls").success


@pytest.mark.parametrize(
    "options",
    [
        {"runtime": af.RuntimeType.DOCKER},
        {"runtime": "podman"},
        {"permissions": [{"pattern": "a", "permission": "execute"}]},
        {"permissions": [{"pattern": "a", "level": "none"}]},
        {"permissions": [{"pattern": "../a", "permission": "read"}]},
        {"resources": af.ResourceLimits(memory_bytes="1g")},
        {"labels": {"a": 1}},
    ],
)
def test_invalid_configuration_leaves_nothing_behind(from_local, harness, options):
    raised(af.InvalidConfigurationError, from_local, **options)
    assert harness.client.list_codebases() == []


def test_an_unknown_preset_lists_the_known_ones(from_local):
    for error in (
        raised(ValueError, from_local, "nope"),
        raised(af.InvalidConfigurationError, af.get_preset, "nope"),
    ):
        assert (error.code, list(error.examples)) == ("unknown_preset", af.list_presets())
        assert "Valid examples:\n  agent-safe\n" in str(error)


def test_pattern_specific_errors_first(from_local):
    sandbox = from_local("read-only")

    def handled(command):
        try:
            sandbox.run(command, timeout=0.5, raise_on_error=True)
        except af.CommandTimeoutError:
            return "timeout"
        except af.CommandExecutionError:
            return "failed"
        except af.PermissionDeniedError:
            return "denied"

    assert list(map(handled, ["sleep 9", "false", "touch x", "true"])) == [
        "timeout",
        "failed",
        "denied",
        None,
    ]


def test_pattern_retry_by_hand(from_local):
    sandbox, seen = from_local(), []
    flaky = "echo >> /tmp/n; case $(wc -l < /tmp/n) in 1) sleep 9;; 2) exit 1;; esac; echo passed"
    for _ in range(3):
        try:
            seen.append(sandbox.run(flaky, timeout=0.5, raise_on_error=True).stdout)
        except (af.CommandTimeoutError, af.CommandExecutionError) as error:
            seen.append(error.code)
    assert seen == ["command_timeout", "command_failed", "passed\n"]


@pytest.mark.parametrize(
    ("preset", "saved_to"), [("agent-safe", "/output/result.txt"), ("read-only", "/tmp/result.txt")]
)
def test_pattern_graceful_degradation(from_local, preset, saved_to):
    sandbox = from_local(preset)
    for location in ["/output/result.txt", "/tmp/result.txt", "/workspace/result.txt"]:
        try:
            sandbox.write_file(location, "content")
            break
        except af.PermissionDeniedError:
            continue
    assert location == saved_to
    assert sandbox.run(f"cat {location}").stdout == "content"


def test_pattern_detailed_logging(from_local, caplog):
    error = raised(
        af.CommandExecutionError, from_local().run, "echo o; echo e >&2; exit 4", raise_on_error=True
    )
    extra = {name: getattr(error, name) for name in ("command", "exit_code", "stdout", "stderr", "details")}
    logging.getLogger().error("failed: %s", error, extra=extra)
    assert (caplog.records[0].exit_code, caplog.records[0].stdout, caplog.records[0].stderr) == (
        4,
        "o\n",
        "e\n",
    )


def test_pattern_clean_up_on_error(from_local, harness):
    with pytest.raises(af.CommandExecutionError), from_local() as sandbox:
        sandbox.run("false", raise_on_error=True)
    sandbox.destroy()
    assert harness.client.list_sandboxes() == harness.client.list_codebases() == []


def test_additions_lose_to_the_presets_secrets_and_overrides_win(from_local):
    opening = [{"pattern": "/secrets/**", "permission": "write"}]
    command = "echo 'test' > secrets/file.txt"
    sandbox = from_local("", permissions=af.extend_preset("agent-safe", additions=opening))
    for attempt in (command, "echo 'test' > /secrets/file.txt"):
        assert "overrides=" in raised(af.PermissionDeniedError, sandbox.run, attempt).hint
    assert raised(af.PermissionDeniedError, sandbox.run, command).rule == "**/secrets/**"
    opened = from_local("", permissions=af.extend_preset("agent-safe", overrides=opening))
    assert opened.run(f"{command} && echo 'test' > /secrets/other.txt").success
