import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.conftest import write_tree
from tests.server_process import wait_until

CLI = str(Path(sys.executable).with_name("agentfense"))


@pytest.fixture
def environment(harness):
    return {**os.environ, "AGENTFENSE_ENDPOINT": harness.server.endpoint}


@pytest.fixture
def cli(environment, project):
    def run(*arguments, code=0, stdin=b"", **more):
        command = [CLI, *map(str, arguments)]
        ended = subprocess.run(
            command, input=stdin, capture_output=True, env=environment | more, cwd=project, timeout=60
        )
        assert ended.returncode == code, ended.stderr
        assert b"Traceback" not in ended.stderr
        if "--json" in command:
            return json.loads(ended.stdout)
        return ended.stdout.decode(errors="surrogateescape"), ended.stderr.decode()

    return run


def test_run_passes_input_output_and_exit_code_through(cli, harness, project):
    script = "cat; ls >&2; rm app.py; exit 7"
    assert cli("run", ".", "--", "sh", "-c", script, stdin=b"\xff\0", code=7) == (
        "\udcff\0",
        "app.py\ndocs\n",
    )
    assert (project / "app.py").exists()
    assert harness.client.list_codebases() == []


def test_several_words_stay_words_and_one_is_a_script(cli):
    assert cli("run", ".", "--", "printf", "%s|", "a b", "$HOME", "; --json")[0] == "a b|$HOME|; --json|"
    assert (
        cli("run", "-e", "A=b=c", "-w", "docs", ".", "--", "echo $A $PWD | cat")[0] == "b=c /workspace/docs\n"
    )


def test_errors_keep_their_exit_codes(cli):
    _, said = cli("run", "--preset", "read-only", ".", "touch x", code=1)
    assert "the rule '**/*' (read) decides" in said and "Suggested fix" in said and said.count("touch:") == 1
    assert "timed out" in cli("run", "--timeout", "200ms", ".", "sleep 9", code=124)[1]
    assert "agent-safe" in cli("run", "--preset", "nope", ".", "true", code=125)[1]
    assert "Recovery commands" in cli("exec", "sb_nope", "true", code=125)[1]
    assert "512m" in cli("run", "--memory", "lots", ".", "true", code=2)[1]
    assert "needs a terminal" in cli("shell", code=125)[1]
    assert "127.0.0.1:1" in cli("--endpoint", "127.0.0.1:1", "ls", code=1)[1]


def test_json(cli):
    result = cli("run", "--json", ".", "echo hi; exit 3", code=3)
    assert (result["stdout"], result["exit_code"], result["denials"]) == ("hi\n", 3, [])
    failed = cli("--json", "run", ".", "touch a.key", code=1)
    assert (failed["error"]["code"], failed["result"]["exit_code"]) == ("permission_denied", 1)
    assert failed["error"]["attributes"]["path"] == "/workspace/a.key"


def test_a_policy_file_alone_or_after_a_preset(cli, tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_bytes(
        b'\xef\xbb\xbf[\r\n\t{"pattern": "/docs/", "permission": "None"}, {"pattern": "*.py", "permission": "READ"}\r\n]'
    )
    assert cli("run", "--policy", policy, ".", "ls")[0] == "app.py\n"
    assert (
        cli("run", "--preset", "read-only", "--policy", policy, ".", "ls")[0] == "app.py\nid.key\nsecrets\n"
    )
    policy.write_text('{"rules": [{"pattern": "*", "permision": "read"}]}')
    assert "permision: unknown key" in cli("run", "--policy", policy, ".", "ls", code=125)[1]


@pytest.mark.parametrize(
    ("script", "signals", "code"),
    [
        ("sleep 600; echo went on", [signal.SIGINT], 130),
        ("trap 'exit 5' INT; sleep 600", [signal.SIGINT], 5),
        ("sleep 600", [signal.SIGTERM], 143),
        ("trap '' INT TERM HUP; sleep 600", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], 137),
    ],
)
def test_signals_reach_the_command(environment, harness, project, script, signals, code):
    command = ["env", "--default-signal", CLI, "run", project, f"echo ready; {script}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() == b"ready\n"  # So the client knows that it has started.
        wait_until(lambda: any(each.name() == "sleep" for each in harness.server.descendants()))
        for number in signals:
            process.send_signal(number)
        assert (process.wait(20), process.stdout.read()) == (code, b"")
    assert harness.client.list_codebases() == []


def test_a_closed_pipe_ends_the_command(environment, harness, project):
    pipeline = f"{CLI} run {project} yes < /dev/null | head -1; echo ${{PIPESTATUS[0]}}"
    ended = subprocess.run(
        ["bash", "-c", pipeline], env=environment, capture_output=True, text=True, timeout=30
    )
    assert (ended.stdout, ended.stderr) == ("y\n141\n", "")
    assert harness.client.list_codebases() == []


def test_a_sandbox_from_create_to_rm(cli, harness, tmp_path):
    sandbox = cli("create", "--memory", "128m", "--cpus", "0.5", "--label", "a=b", ".")[0].strip()
    (info,) = cli("ls", "--json")
    assert (info["resources"]["memory_bytes"], info["resources"]["cpu_quota"], info["labels"]["a"]) == (
        128 << 20,
        50_000,
        "b",
    )
    cli("cp", "docs", f"{sandbox}:/tmp/in")
    cli("cp", "app.py", f"{sandbox}:docs")
    assert cli("exec", sandbox, "--", "cat", "/tmp/in/a.md", "docs/app.py")[0] == "docprint('hi')\n"
    assert "Permission denied" in cli("cp", f"{sandbox}:id.key", tmp_path, code=1)[1]
    cli("stop", sandbox)
    assert cli("ls")[0].splitlines()[1].split()[:2] == [sandbox, "stopped"]
    cli("cp", f"{sandbox}:docs", tmp_path / "out")
    cli("cp", f"{sandbox}:app.py", tmp_path / "out/..")
    assert sorted(os.listdir(tmp_path / "out")) == ["a.md", "app.py"] and (tmp_path / "app.py").exists()
    cli("start", sandbox)
    cli("rm", sandbox)
    assert harness.client.list_codebases() == []


def test_a_codebase_from_create_to_rm(cli, harness, project, tmp_path):
    codebase = cli("codebase", "create", ".")[0].strip()
    assert cli("codebase", "ls")[0].splitlines()[1].split()[:3] == [codebase, "project", "4"]
    (project / "id.key").rename(project / "evil\x1b[2J\nname")
    assert (
        cli("codebase", "cp", "--delete", ".", f"{codebase}:")[0]
        == "1 copied (6 bytes), 3 unchanged, 1 removed\n"
    )
    assert "evil\\x1b[2J\\nname" in cli("codebase", "ls", "-r", codebase)[0]
    cli("cp", f"{codebase}:secrets/token", tmp_path / "token")
    assert (tmp_path / "token").read_text() == "SECRET"
    cli("rm", cli("create", codebase)[0].strip())
    sandbox = cli("create", "--json", codebase)["id"]
    cli("exec", sandbox, "echo 1 > new")
    assert cli("codebase", "kept", "--json", codebase) == []
    assert "in use" in cli("codebase", "rm", codebase, code=1)[1]
    cli("codebase", "rm", "--force", codebase)
    assert cli("codebase", "ls", "--json") == []


def test_policy_explain_needs_no_server(cli, project, tmp_path):
    write_tree(project, {"node_modules/x": ""})
    policy = tmp_path / "p.yaml"
    policy.write_text("- {pattern: /secrets/**, permission: write}\n- {pattern: /doc/**, permission: write}")
    drawn, _ = cli(
        "policy",
        "explain",
        "--preset",
        "agent-safe",
        "--policy",
        policy,
        ".",
        AGENTFENSE_ENDPOINT="127.0.0.1:1",
    )
    tree, unmatched, beaten = drawn.split("\n\n")
    assert [" ".join(line.split()) for line in tree.splitlines()[1:]] == [
        "├── app.py read '**/*' (read)",
        "├── docs/ read '**/*' (read)",
        "│ └── a.md read '**/*' (read)",
        "├── id.key none '**/*.key' (none, priority 100)",
        "├── node_modules/ read '**/*' (read), not uploaded",
        "└── secrets/ none '**/secrets/**' (none, priority 100)",
        "└── token none '**/secrets/**' (none, priority 100)",
    ]
    assert "match nothing" in unmatched and "'/doc/**' (write)" in unmatched
    assert beaten == "Rules that match but never win:\n  '/secrets/**' (write)\n"
    assert cli("policy", "explain", "--json", ".")["paths"][0]["level"] == "write"


def test_completion(cli, sandbox):
    assert "_AGENTFENSE_COMPLETE" in cli("completion", "bash")[0]
    for words, expected in (("exec sb", sandbox.id), ("run --preset ag", "agent-safe"), ("pol", "policy")):
        typed = {"COMP_WORDS": f"agentfense {words}", "COMP_CWORD": str(len(words.split()))}
        assert cli(_AGENTFENSE_COMPLETE="bash_complete", **typed)[0] == f"plain,{expected}\n"


class Tmux:
    def __init__(self, socket, environment):
        self._command, self._environment = ["tmux", "-u", "-f", os.devnull, "-S", socket], environment
        self("new-session", "-d", "-x", "100", "-y", "30", "PS1='host> ' exec bash --norc")

    def __call__(self, *arguments):
        return subprocess.check_output([*self._command, *arguments], env=self._environment, text=True)

    def type(self, line, until):
        self("send-keys", "-l", line)
        self("send-keys", "Enter")
        self.wait_for(until)

    def wait_for(self, text):
        wait_until(lambda: text in self("capture-pane", "-p", "-J"), 20)


@pytest.fixture
def tmux(environment, tmp_path):
    terminal = Tmux(tmp_path / "tmux", environment)
    yield terminal
    terminal("kill-server")


def test_shell_is_a_real_terminal(tmux, harness, project):
    tmux.type(f"before=$(stty -g); {CLI} shell {shlex.quote(str(project))}", until="bash-")
    tmux.type("echo $(whoami) $(tty) $(stty size) $TERM", until="agent /dev/pts/0 30 100 ")
    tmux("resize-window", "-x", "90", "-y", "25")
    tmux.type("until [ \"$(stty size)\" = '25 90' ]; do sleep 0.05; done; echo re''sized", until="resized")
    tmux.type("sh -c 'echo sl\"\"eeping; exec sleep 600'", until="sleeping")
    tmux("send-keys", "C-z")
    tmux.wait_for("Stopped")
    tmux.type("clear; fg", until="sleep 600")
    wait_until(
        lambda: any(
            each.name() == "sleep" and each.status() == "sleeping" for each in harness.server.descendants()
        )
    )
    tmux("send-keys", "C-c")
    tmux.type("echo code $?", until="code 130")
    tmux.type("clear; exit 4", until="host>")
    tmux.type('echo left $? $([ "$before" = "$(stty -g)" ] && echo restored)', until="left 4 restored")
    assert harness.client.list_codebases() == []


def test_a_slow_transfer_shows_progress(tmux, harness, project):
    with (project / "large").open("wb") as file:
        file.truncate(400 << 20)
    tmux.type(f"{CLI} codebase create {project}", until="Uploading")
    tmux.wait_for("cb_")


def test_streams_that_are_non_blocking_or_full(environment, sandbox):
    (stdin, feed), (drain, stdout) = os.pipe2(os.O_NONBLOCK), os.pipe()
    os.set_blocking(stdout, False)
    command = [CLI, "exec", sandbox.id, "head -c 1000000 /dev/zero; cat"]
    with subprocess.Popen(command, stdin=stdin, stdout=stdout, env=environment), open(drain, "rb") as printed:
        os.close(stdin), os.close(stdout)
        assert printed.read(1_000_000) == bytes(1_000_000)
        os.write(feed, b"late"), os.close(feed)
        assert printed.read() == b"late"
    with open("/dev/full", "wb") as full:
        ended = subprocess.run(command, input=b"", stdout=full, stderr=subprocess.PIPE, env=environment)
    assert (ended.returncode, ended.stderr) == (125, b"agentfense: [Errno 28] No space left on device\n")
