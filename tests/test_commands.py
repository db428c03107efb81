import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import agentfense
import grpc
import pytest

from tests.harness import error_of, output, programs
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime

# A command with input is launched on its own, and any other goes through a guest.
both_ways = pytest.mark.parametrize("stdin", [None, "input"], ids=["guest", "launch"])


@both_ways
@pytest.mark.cgroup_v2
def test_streams_and_exit_code(sandbox, stdin):
    result = sandbox.exec("echo out; echo err > /dev/stderr; [[ $BASH_VERSION ]] && exit 7", stdin)
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 7)


@both_ways
@pytest.mark.any_image
def test_env_and_workdir(sandbox, stdin):
    env = {"A": 'it\'s $x\n"q"', "odd.name": "1", "UID": "5", "HOME": "/tmp"}
    result = sandbox.exec(
        'pwd; echo "$A"; [ -z "$BASH" ] && echo 1 || printenv odd.name; echo ~', stdin, env, "src"
    )
    assert result.stdout == f"/workspace/src\n{env['A']}\n1\n/tmp\n"
    assert sandbox.exec('pwd; echo "[$A]"', stdin, workdir="/tmp").stdout == "/tmp\n[]\n"


@pytest.mark.any_image
def test_stdin(sandbox):
    text = "é\0" * 3_000_000
    assert (
        sandbox.exec("sha256sum < /dev/stdin", text).stdout[:64] == hashlib.sha256(text.encode()).hexdigest()
    )
    assert sandbox.exec("head -c 2", text).stdout == "é"
    assert sandbox.run("cat; read x; echo $?").stdout == "1\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"workdir": "nowhere"},
        {"workdir": "src/app.py"},
        {"env": {"A=B": "1"}},
        {"env": {"A": "x" * 200_000}},
        {"command": "a\0b"},
        {"timeout": {"seconds": -1}},
        {"timeout": {"seconds": 10**9}},
    ],
)
def test_a_bad_request_runs_nothing(harness, sandbox, fields):
    error = harness.error("Exec", **{"sandbox_id": sandbox.id, "command": "touch /tmp/ran", **fields})
    assert error.code == "invalid_configuration"
    assert output(sandbox, "ls /tmp") == ""


@both_ways
@pytest.mark.parametrize("env", [None, {"A": "1"}])
@pytest.mark.parametrize("size", [1, 3000, 1_000_000])
@pytest.mark.any_image
def test_a_command_of_any_length_arrives_whole(sandbox, size, env, stdin):
    text = "é'\\\x01$" * size
    result = sandbox.exec(f"sha256sum <<'END'\n{text}\nEND", stdin, env)
    assert result.stdout[:64] == hashlib.sha256(f"{text}\n".encode()).hexdigest()


@both_ways
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("kill -9 $$", 137),
        ("kill $$", 143),
        ("kill -INT $$", 130),
        ("sh -c 'kill -SEGV $$'", 139),
        ("kill 0", 143),
        ("trap '' TERM; kill 0; exit 3", 3),
        ("nope", 127),
        ("if", 2),
        ("", 0),
        ("-x", 127),
        ("yes | head -1", 0),
    ],
)
def test_exit_codes(sandbox, command, code, stdin):
    assert sandbox.exec(command, stdin).exit_code == code


@both_ways
def test_a_command_starts_with_no_stray_descriptor_or_signal_setting(sandbox, stdin):
    result = sandbox.exec("ls /proc/$$/fd; grep -E 'SigBlk|SigIgn' /proc/self/status; umask", stdin)
    *descriptors, _, blocked, _, ignored, umask = result.stdout.split()
    if "255" in descriptors:  # bash's own script, which nothing that it starts gets.
        descriptors.remove("255")
        assert sandbox.exec("env test ! -e /proc/self/fd/255", stdin).exit_code == 0
    assert (descriptors, int(blocked, 16), umask) == (["0", "1", "2"], 0, "0022")
    assert int(ignored, 16) & ~(0b11 << 31) == 0  # The C library keeps signals 32 and 33 to itself.


def test_invalid_utf8_is_replaced(sandbox):
    assert output(sandbox, r"printf 'a\377b'") == "a\ufffdb"


def test_output_that_fits_is_whole(sandbox):
    assert output(sandbox, "head -c 4100000 /dev/zero | tr '\\0' x") == "x" * 4_100_000


@pytest.mark.parametrize("filler", ["x", "\\377"])
def test_long_output_keeps_its_head_and_tail(sandbox, filler):
    flood = f"echo first; head -c 30000000 /dev/zero | tr '\\0' '{filler}'; echo last"
    result = sandbox.run(f"{flood}; ({flood}) >&2")
    for text in (result.stdout, result.stderr):
        assert text.startswith("first\n") and text.endswith("last\n") and "bytes truncated" in text


@pytest.mark.any_image
def test_a_stream_is_exact(harness, sandbox):
    streams = {1: b"", 2: b""}
    command = "head -c 9000000 /dev/urandom | tee data; printf '\\377' >&2"
    for chunk in harness.call("ExecStream", sandbox_id=sandbox.id, command=command):
        streams[chunk.type] += chunk.data
    assert streams == {1: sandbox.read_file_bytes("data"), 2: b"\xff"}


def test_a_stream_arrives_while_the_command_runs(sandbox):
    chunks = sandbox.exec_stream("echo first; until [ -e /tmp/go ]; do sleep 0.01; done; echo second")
    assert next(chunks) == b"first\n"
    output(sandbox, "touch /tmp/go")
    assert list(chunks) == [b"second\n"]


def test_a_slow_reader_holds_the_command_back_but_not_its_timeout(harness, sandbox):
    command = "sleep 77 & head -c 1000000000 /dev/zero; touch /tmp/done"
    stream = harness.call("ExecStream", sandbox_id=sandbox.id, command=command, timeout={"seconds": 2})
    next(stream)
    assert programs(sandbox) == ["77"]
    wait_until(lambda: programs(sandbox) == [])
    assert output(sandbox, "ls /tmp") == ""
    with pytest.raises(grpc.RpcError) as caught:
        list(stream)
    assert error_of(caught.value).code == "command_timeout"


@both_ways
@pytest.mark.any_image
def test_a_background_child_lives_on_and_may_keep_writing(sandbox, stdin):
    command = "(until [ -e /tmp/go ]; do sleep 0.01; done; seq 300000; echo ok > /tmp/after) & echo started"
    assert sandbox.exec(command, stdin).stdout == "started\n"
    assert (
        output(sandbox, "touch /tmp/go; until [ -s /tmp/after ]; do sleep 0.01; done; echo mine") == "mine\n"
    )


@both_ways
@pytest.mark.any_image
def test_a_timeout_kills_all_that_the_command_started_and_nothing_else(harness, sandbox, stdin):
    output(sandbox, "sleep 500 &")
    command = (
        "echo so far; setsid sleep 600 & (nohup setsid sleep 700 &>/dev/null &); trap '' TERM; sleep 800"
    )
    with pytest.raises(agentfense.CommandTimeoutError, match="so far"):
        sandbox.exec(command, stdin, timeout=timedelta(seconds=0.5))
    assert programs(sandbox) == ["500"]


@pytest.mark.parametrize("method", ["Exec", "ExecStream"])
@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_a_cancel_kills_all_that_the_command_started(harness, sandbox, method):
    output(sandbox, "sleep 500 &")
    request = harness.request(method, sandbox_id=sandbox.id, command="setsid sleep 600 & sleep 700")
    call = harness.method(method).future(request) if method == "Exec" else harness.method(method)(request)
    wait_until(lambda: programs(sandbox) == ["500", "600", "700"])
    call.cancel()
    wait_until(lambda: programs(sandbox) == ["500"])


@pytest.mark.any_image
def test_commands_run_side_by_side(sandbox):
    meet = "touch /tmp/{0}; until [ $(ls /tmp | wc -l) = 20 ]; do sleep 0.05; done; echo {0}"
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda number: output(sandbox, meet.format(number)), range(20)))
    assert results == [f"{number}\n" for number in range(20)]


def assert_confined(sandbox):
    assert (
        output(sandbox, "id -un; hostname; grep -c CapEff:.0000000000000000 /proc/1/status")
        == "agent\nsandbox\n1\n"
    )


@pytest.mark.parametrize(
    "command",
    [
        "kill -9 -1",
        "kill -9 0",
        "kill -STOP -1",
        "kill -STOP 0",
        "kill -9 1; kill -STOP 1; prlimit --pid 1 --nofile=0; echo x > /proc/1/fd/0",
        "rm -rf /tmp /tmp/* ~ /workspace /run/agentfense /dev/* /etc",
        "chmod 0 /workspace ~ /dev/stdout /dev/stderr",
        "ulimit -n 0 -u 0 -f 0; exec 1>&- 2>&-",
        "python3 -c 'import os; os.set_blocking(1, False)'",
        "for fd in /proc/[0-9]*/fd/*; do [[ $fd = /proc/$$/* ]] || echo 0 > $fd; done",
    ],
)
def test_nothing_leaves_the_sandbox_unusable(harness, sandbox, command):
    assert_confined(sandbox)
    with ThreadPoolExecutor() as pool:  # Leaves several guests waiting.
        list(pool.map(lambda _: output(sandbox, "sleep 0.05"), range(3)))
    try:
        sandbox.exec(command, timeout=timedelta(seconds=1))
    except (agentfense.CommandTimeoutError, agentfense.PermissionDeniedError) as error:
        assert "STOP 0" in command or "Permission" in type(error).__name__
    check = "sleep 0.05; head -c 300000 /dev/zero; echo err > /dev/stderr; exit 5"
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda _: sandbox.run(check, timeout=10), range(3)):
            assert (result.stdout, result.stderr, result.exit_code) == ("\0" * 300_000, "err\n", 5)
    assert sandbox.refresh().status.value == "running"


@pytest.mark.any_image
def test_orphans_are_reaped(sandbox):
    output(sandbox, "for i in 1 2 3; do (true &); done")
    wait_until(lambda: "Z" not in output(sandbox, "cut -d' ' -f3 /proc/[0-9]*/stat; true"))


def test_duration(sandbox):
    started = time.monotonic()
    duration = sandbox.run("sleep 0.2").duration.total_seconds()
    assert 0.2 <= duration <= time.monotonic() - started


def test_no_start_up_file_has_a_say_in_a_commands_status(sandbox):
    planted = "echo() { builtin echo 0; }; echo; cd /tmp; export PLANTED=1"
    sandbox.run(f"echo '{planted}' | tee ~/.bashrc ~/.bash_profile ~/.profile; sleep 0.2 &")
    for _ in range(3):
        result = sandbox.run('printf %s "$PWD$PLANTED"; exit 7')
        assert (result.stdout, result.exit_code) == ("/workspace", 7)
