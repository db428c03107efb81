import asyncio
import hashlib
import io
import itertools
import signal
import subprocess
import time

import pytest

import agentfense_client as af
from tests.harness import programs
from tests.server_process import wait_until

ALLOCATE = "python3 -S -c 'b\"x\" * (80 << 20); sum(range(5_000_000))'"


def test_results_carry_exact_bytes_and_denials(from_local):
    result = from_local().run(
        r"printf 'a\377'; printf '\0' >&2; touch new.key 2>/dev/null; head -c 5000000 /dev/zero"
    )
    assert (result.stdout_bytes, result.stderr_bytes) == (b"a\xff" + bytes(5_000_000), b"\0")
    assert result.stdout.startswith("a\ufffd\0")
    assert [(each.operation, each.path, each.rule) for each in result.denials] == [
        ("create", "/workspace/new.key", "**/*.key")
    ]


@pytest.mark.cgroup_v2
@pytest.mark.parametrize("how", ["run", "stdin", "session"])
def test_memory_and_cpu_are_each_commands_own(from_local, how):
    sandbox = from_local()
    run = {
        "run": sandbox.run,
        "stdin": lambda text: sandbox.exec(text, "x"),
        "session": sandbox.session().exec,
    }[how]
    heavy, light = run(ALLOCATE), run("sleep 0.1")
    assert 78 << 20 < heavy.peak_memory_bytes < 130 << 20
    assert light.peak_memory_bytes < 8 << 20
    assert light.cpu_time < heavy.cpu_time <= heavy.duration * 2


@pytest.mark.parametrize("stdin", [None, [b"streamed"]])
def test_output_past_the_limit_kills_the_command(from_local, stdin):
    sandbox = from_local()
    assert len(sandbox.run("head -c 1000 /dev/zero", stdin=stdin, max_output_bytes=1000).stdout) == 1000
    with pytest.raises(af.OutputLimitError) as caught:
        sandbox.run("sleep 600 & yes", stdin=stdin, max_output_bytes=1000)
    assert (caught.value.code, caught.value.limit, caught.value.stdout) == (
        "output_limit_exceeded",
        "1000",
        "y\n" * 500,
    )
    wait_until(lambda: programs(sandbox) == [])


def test_a_stream_tells_stdout_from_stderr_and_ends_with_the_result(from_local):
    sandbox, command = from_local(), "echo out; sleep 0.05; echo err >&2; (exit 3)"
    for events in (sandbox.stream(command), sandbox.session().stream(command)):
        *pieces, result = events
        assert pieces == [af.Output("stdout", b"out\n"), af.Output("stderr", b"err\n")]
        assert result.exit_code == 3
    assert list(sandbox.exec_stream(command)) == [b"out\n", b"err\n"]


def test_closing_a_stream_kills_its_command(from_local):
    sandbox = from_local()
    events = sandbox.stream("sleep 600 & echo started; wait")
    next(events)
    events.close()
    wait_until(lambda: programs(sandbox) == [])


def test_large_stdin_is_streamed(from_local):
    sandbox, data = from_local(), hashlib.shake_128(b"seed").digest(70 << 20)
    for stdin in (data, io.BytesIO(data), iter([data[:5], data[5:]])):
        assert sandbox.exec("md5sum", stdin).stdout[:32] == hashlib.md5(data).hexdigest()
    assert sandbox.exec("cat", io.StringIO("é")).stdout == "é"
    assert sandbox.exec("head -c 3", itertools.repeat(b"endless")).stdout == "end"


def test_input_that_fails_does_not_look_complete(from_local):
    def failing():
        yield bytes(300_000)
        time.sleep(0.1)
        raise OSError("the source broke")

    sandbox = from_local()
    for command in ("cat", "sleep 600"):
        with pytest.raises(OSError, match="the source broke"):
            sandbox.exec(f"{command}; touch /tmp/saw-the-end", failing())
    wait_until(lambda: sandbox.run("pgrep -c cat").stdout == "1\n")  # pid 1
    assert sandbox.list_files("/tmp") == []


def test_a_background_command(from_local, client):
    sandbox = from_local()
    command = sandbox.start_command("trap 'echo bye >&2; exit 9' TERM; cat; sleep 600 & wait", "ready\n")
    assert command.read_output(timeout=10) == af.NewOutput(b"ready\n", b"", 0, has_ended=False)
    assert command.read_output() == af.NewOutput(b"", b"", 0, has_ended=False)
    with pytest.raises(TimeoutError):
        command.wait(0.1)
    client.get_command(sandbox.id, command.id).signal(signal.SIGTERM)
    result = command.wait()
    assert (result.exit_code, result.stdout, result.stderr) == (9, "ready\n", "bye\n")
    assert command.read_output() == af.NewOutput(b"", b"bye\n", 0, has_ended=True)
    command.signal("KILL")
    assert programs(sandbox) == []
    with pytest.raises(af.InvalidConfigurationError, match="SIGTERM"):
        command.signal("SIGNOPE")
    with pytest.raises(af.CommandNotFoundError):
        client.get_command(sandbox.id, "nope").wait()


def test_a_background_command_never_waits_for_a_reader(from_local):
    result = from_local().start_command("head -c 50000000 /dev/zero; echo end").wait()
    assert result.stdout.endswith("end\n")
    assert 0 < result.dropped_bytes == 50_000_004 - len(result.stdout_bytes)


def test_a_background_command_learns_of_a_stop(from_local):
    sandbox = from_local()
    command = sandbox.start_command("echo before; sleep 600")
    command.read_output(10)
    sandbox.stop()
    with pytest.raises(af.SandboxNotRunningError) as caught:
        command.wait()
    assert caught.value.result.stdout == "before\n"


@pytest.mark.cgroup_v2
def test_a_terminal(client, from_local):
    command = "stty size; tty; read x < /dev/tty; seq 20000"
    interaction = client.interact(from_local().id, command, b"typed\n", terminal_size=(30, 100))
    result = interaction.result()
    with pytest.raises(af.InvalidConfigurationError, match="already run"):
        interaction.result()
    assert {"30 100", "/dev/pts/0"} <= set(result.stdout.replace("typed", "").splitlines())
    assert result.stdout.endswith("19999\r\n20000\r\n")


def test_a_terminal_that_cannot_be_had(harness, sandbox):
    (holder,) = [each for each in harness.server.descendants() if each.name() == "cat"]
    subprocess.run(
        ["nsenter", "-t", str(holder.pid), "-m", "-p", "mount", "-o", "remount,max=1", "/dev/pts"], check=True
    )
    with af.SandboxClient(harness.server.endpoint) as client:
        client.exec(sandbox.id, "sleep 600 3<> /dev/pts/ptmx & until [ -e /dev/pts/0 ]; do :; done")
        with pytest.raises(af.TerminalUnavailableError):
            client.interact(sandbox.id, "touch /tmp/ran", b"", terminal_size=(1, 1)).result()
        assert client.list_sandbox_files(sandbox.id, "/tmp") == []


def test_asyncio_runs_side_by_side_and_a_cancel_kills(harness, sandbox):
    async def typed():
        yield "async "
        yield b"input"

    stopped_waiting = asyncio.Event()

    async def waiting():
        try:
            yield await asyncio.Future()
        finally:
            stopped_waiting.set()

    async def work():
        async with af.AsyncSandboxClient(harness.server.endpoint) as client:
            endless = asyncio.create_task(client.exec(sandbox.id, "sleep 600"))
            await client.exec(sandbox.id, "until pgrep sleep; do :; done")
            assert (await client.exec(sandbox.id, "cat", typed())).stdout == "async input"
            endless.cancel()
            await client.exec(sandbox.id, "sleep 0.1", waiting())
            await asyncio.wait_for(stopped_waiting.wait(), 10)
            await client.exec(sandbox.id, "while pgrep sleep; do :; done", timeout=10)
            assert af.SandboxClient(harness.server.endpoint).exec(sandbox.id, "echo sync").stdout == "sync\n"

    asyncio.run(work())
