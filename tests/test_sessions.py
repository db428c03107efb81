import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import agentfense
import pytest

from tests.harness import output, programs
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime

SOON = timedelta(seconds=0.2)
PATIENT = timedelta(seconds=10)

ENDLESS = [
    "sleep 600",
    "while :; do :; done",
    "f() { while true; do sleep 600; done; }; f",
    "sleep 600 & wait $!",
    "x=$(sleep 600)",
    "sleep 600 | cat",
    "setsid sleep 600 & (trap '' INT TERM; sleep 600)",
    "rm -f /tmp/p; mkfifo /tmp/p; read x < /tmp/p",
    "rm -f /tmp/p; mkfifo /tmp/p; read x <> /tmp/p",
    "while :; do echo flood; done",
    "kill -STOP $$; sleep 600",
]


@pytest.fixture
def session(sandbox):
    with sandbox.session() as opened:
        yield opened


@pytest.mark.cgroup_v2
def test_a_session_keeps_its_state(sandbox):
    sandbox.write_file("env.sh", "FROM_FILE=yes")
    with sandbox.session(env={"GIVEN": "1"}) as session:
        session.exec("source env.sh; cd src; declare -A m=([k]=v); export E=2; f() { echo fn; }; sleep 500 &")
        session.exec("false")
        result = session.exec("echo $? $PWD $GIVEN $FROM_FILE ${m[k]} $(printenv E) $(f); jobs")
    assert result.stdout.split()[:7] == ["1", "/workspace/src", "1", "yes", "v", "2", "fn"]
    assert "sleep 500" in result.stdout
    assert result.stderr == ""
    assert programs(sandbox) == []


@pytest.mark.parametrize("shell", ["/bin/sh", "bash", "/bin/dash"])
@pytest.mark.parametrize(
    ("command", "stdout", "code"),
    [
        ("cat <<E\na\n$X\nE", "a\nkept\n", 0),
        ("cat <<E\nunfinished\n", "unfinished\n", 0),
        ("if then", "", 2),
        ("echo 'open", "", 2),
        ("printf abc", "abc", 0),
        ("cat; read x", "", 1),
        ("echo 'a!b' # comment", "a!b\n", 0),
        ("exec >/dev/null 2>&1 </dev/null 3>&1 9>/tmp/lock", "", 0),
        ("PATH=; IFS=0; PS1=x; PROMPT_COMMAND='echo 0'; set -Cfu", "", 0),
        ("set -x; trap 'echo bye' EXIT", "", 0),
        ("printf() { :; }; alias command=false", "", 0),
        ("return 4", "", 4),
        ("", "", 0),
    ],
)
def test_awkward_commands_neither_hang_nor_break_it(sandbox, shell, command, stdout, code):
    with sandbox.session(shell) as session:
        session.exec("X=kept")
        result = session.exec(command, PATIENT)
        assert (result.stdout, result.exit_code) == (stdout, code)
        assert session.exec("echo $X", PATIENT).stdout == "kept\n"


@pytest.mark.parametrize("command", ENDLESS)
@pytest.mark.any_image
def test_a_timeout_ends_the_command_and_spares_the_shell_and_its_jobs(sandbox, session, command):
    session.exec("X=kept; sleep 500 &")
    with pytest.raises(agentfense.CommandTimeoutError):
        session.exec(f"{command}; touch /tmp/went-on", SOON)
    result = session.exec("echo $X; test -e /tmp/went-on", PATIENT)
    assert (result.stdout, result.stderr, result.exit_code) == ("kept\n", "", 1)
    assert programs(sandbox) == ["500"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.any_image
def test_one_shell_outlives_many_timeouts(session, seed):
    rng = random.Random(seed)
    for number in range(25):
        command = rng.choice(ENDLESS)
        with pytest.raises(agentfense.CommandTimeoutError):
            session.exec(command, timedelta(seconds=rng.choice([0.0001, 0.002, 0.03])))
        assert session.exec(f"echo $(echo {number})", PATIENT).stdout == f"{number}\n", command


def test_a_shell_that_cannot_be_interrupted_is_closed(harness, sandbox, session):
    with pytest.raises(agentfense.CommandTimeoutError):
        session.exec("trap '' INT RTMAX; while :; do :; done", SOON)
    assert harness.error("SessionExec", session_id=session.id, command="true").code == "session_closed"


@pytest.mark.any_image
def test_a_jobs_later_output_is_not_the_next_commands(session):
    session.exec("(until [ -e /tmp/go ]; do sleep 0.01; done; seq 200000; touch /tmp/done) &")
    assert session.exec("touch /tmp/go; wait; ls /tmp", PATIENT).stdout == "done\ngo\n"


@pytest.mark.parametrize(
    ("command", "code"), [("exit 3", 3), ("set -e; false", 1), ("kill -9 $$", 137), ("exec true", 0)]
)
@pytest.mark.any_image
def test_when_the_shell_exits(harness, session, command, code):
    result = session.exec(f"echo last; {command}")
    assert (result.stdout, result.exit_code) == ("last\n", code)
    error = harness.error("SessionExec", session_id=session.id, command="true")
    assert (error.code, error.session_id) == ("session_closed", session.id)
    assert harness.client.get_session(session.id).status.value == "closed"


def test_listing_closing_and_stopping(harness, sandbox):
    first, second = sandbox.session(), sandbox.session()
    assert [each.id for each in harness.client.list_sessions(sandbox.id)] == [first.id, second.id]
    first.close()
    assert [each.id for each in harness.client.list_sessions(sandbox.id)] == [second.id]
    assert harness.client.get_session(first.id).closed_at is not None
    sandbox.stop().start()
    for closed in (first, second):
        assert harness.error("SessionExec", session_id=closed.id, command="true").code == "session_closed"
    sandbox.destroy()
    assert harness.error("GetSession", session_id=first.id).code == "session_not_found"


@pytest.mark.cgroup_v2
def test_closing_ends_a_running_command(sandbox, session):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.exec, "sleep 600")
        wait_until(lambda: programs(sandbox) == ["600"])
        with pytest.raises(agentfense.SandboxError, match="still running"):
            session.exec("true", SOON)
        session.close()
        with pytest.raises(agentfense.SandboxError, match="is closed"):
            running.result()


@pytest.mark.any_image
def test_calls_on_one_session_take_turns(session):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: int(session.exec("n=$((n + 1)); echo $n").stdout), range(40))
    assert sorted(results) == list(range(1, 41))


@pytest.mark.any_image
def test_a_session_streams_and_shares_files(harness, sandbox, session):
    session.exec("cd src")
    sandbox.write_file("src/in", "uploaded")
    chunks = harness.call("SessionExecStream", session_id=session.id, command="tee out < in")
    assert b"".join(chunk.data for chunk in chunks) == b"uploaded"
    assert sandbox.read_file("src/out") == "uploaded"
    with pytest.raises(agentfense.PermissionDeniedError, match=r"/workspace/src/\.env"):
        session.exec("echo x > .env")
    assert output(sandbox, "cat src/out") == "uploaded"


@pytest.mark.parametrize("shell", ["/bin/nope", "/bin/false"])
def test_a_program_that_is_no_shell_is_refused(sandbox, shell):
    with pytest.raises(agentfense.InvalidConfigurationError, match=shell):
        sandbox.session(shell)


def test_set_e_ends_the_shell_only_where_bash_would(harness, session):
    session.exec("set -e; echo true > lib.sh; source lib.sh")
    assert session.exec("test -f nothing && echo found").exit_code == 1
    result = session.exec("source lib.sh; false; echo went on")
    assert (result.stdout, result.exit_code) == ("", 1)
    assert harness.client.get_session(session.id).status.value == "closed"


@pytest.mark.any_image
def test_jobs_that_end_between_commands_do_not_close_it(sandbox, session):
    session.exec("for i in $(seq 80); do sleep 0.$((300 + i * 8)) & done")
    wait_until(lambda: programs(sandbox) == [])
    assert session.exec("echo open").stdout == "open\n"


def test_its_commands_have_no_stray_descriptor_and_may_lower_their_limit(sandbox):
    with sandbox.session() as session:
        for command in ("ulimit -n 64", "sleep 1 &"):
            session.exec(command)
            assert session.exec("ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
