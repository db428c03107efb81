import asyncio
import re
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.client.conftest import project, write_tree  # noqa: F401
from tests.client.test_cli import CLI, cli, environment  # noqa: F401
from tests.network.test_grants import on_terminal
from tests.review.conftest import tree_of

# ruff: noqa: F811


@pytest.fixture
def made(cli):
    return cli("create", "--isolated", ".")[0].strip()


def test_diff_commit_discard_fork_and_restore(cli, made, project):
    snapshot = cli("snapshot", made)[0].strip()
    cli("exec", made, "echo 1 > one; printf '\\377' > two; mv docs/a.md b.md")
    assert cli("diff", "--list", made)[0] == "renamed  docs/a.md -> b.md\nadded    one\nadded    two\n"
    subprocess.run(["git", "apply", "--check"], input=cli("diff", made)[0].encode(), cwd=project, check=True)
    fork = cli("fork", made, "--preset", "read-only")[0].strip()
    assert cli("discard", made, "two")[0] == "added    two\n"
    assert [each["path"] for each in cli("commit", "--json", made)] == ["b.md", "one"]
    assert cli("diff", made)[0] == "" and len(cli("diff", "--json", fork)["changes"]) == 3
    cli("restore", made, snapshot)
    assert cli("exec", made, "ls")[0] == "app.py\ndocs\n" and snapshot in cli("snapshot", "--list", made)[0]
    cli("rm", made, fork)
    assert cli("codebase", "ls", "--json") == []


def test_apply_refuses_to_overwrite_an_edit(cli, made, project):
    cli("exec", made, "echo theirs | tee app.py new fine; rm docs/a.md")
    before = tree_of(write_tree(project, {"app.py": "mine", "new": "mine", "docs/a.md": "mine"}))
    assert "at 'app.py', 'docs/a.md', 'new'" in cli("apply", made, code=1)[1] and tree_of(project) == before
    cli("apply", made, "fine")
    assert tree_of(project) == before | {"fine": (b"theirs\n", False)}


def test_apply_can_be_repeated_as_the_work_goes_on(cli, made, project):
    original = tree_of(project)
    for command in ("echo 1 | tee app.py new", "true", "echo 2 > app.py; rm new"):
        cli("exec", made, command)
        cli("apply", made)
    assert tree_of(project) == original | {"app.py": (b"2\n", False)}
    cli("discard", made)
    cli("apply", made)
    assert tree_of(project) == original


def test_a_repeated_apply_leaves_later_edits_alone_and_outlasts_a_commit(cli, made, project):
    cli("exec", made, "echo 1 | tee app.py new")
    cli("apply", made)
    (write_tree(project, {"app.py": "mine"}) / "new").unlink()
    cli("exec", made, "echo 2 > other")
    cli("commit", made)
    cli("apply", cli("fork", made)[0].strip())
    assert {path: text for path, (text, _) in tree_of(project).items() if "/" not in path} == {
        "app.py": b"mine",
        "other": b"2\n",
        "id.key": b"SECRET",
    }
    assert "no change there" in cli("apply", made, "typo", code=1)[1]


def test_a_file_that_moved_to_where_nothing_is_applied_stays(cli, made, project, tmp_path):
    before = tree_of(project)
    cli("exec", made, "mv app.py app.pyc; mv docs /tmp; ln -s /tmp/docs docs; ln -s .venv/out link")
    (project / ".venv").mkdir()
    (project / ".venv/out").symlink_to(tmp_path)
    assert cli("apply", made)[1].count("it stays") == 2
    assert tree_of(project) == before | {".venv/out": str(tmp_path)}


def test_apply_stays_inside_and_out_of_gits_own_files(cli, made, project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    write_tree(project, {".gitignore": "build/", ".git/config": "mine"})
    cli(
        "exec",
        made,
        f"mkdir -p .git/hooks d/.GIT build; touch .git/hooks/x d/.GIT/config build/x a.pyc ok; ln -s {outside} out",
    )
    before, said = tree_of(project), cli("apply", made)[1]
    assert set(re.findall(r"skipped (\S+):", said)) == {".git", "d/.GIT", "build", "a.pyc", "out"}
    assert tree_of(project) == before | {"ok": (b"", False)}
    (project / "link").symlink_to(outside)
    cli("exec", made, "mkdir link; echo > link/x")
    assert "'link/x'" in cli("apply", made, code=1)[1] and not list(outside.iterdir())
    cli("apply", made, "/workspace/build")
    assert (project / "build/x").exists()


def test_review_shows_a_coloured_diff_and_asks(harness, cli, project):
    run = ["--endpoint", harness.server.endpoint, "run", "--review", project, "--"]
    command = "printf 'new\\033[2Kline\\n' > app.py; touch a.pyc; exit 3"
    code, shown = on_terminal([*run, command], "n")
    assert (
        code == 3 and "\x1b[32m+new\\x1b[2Kline" in shown and "\x1b[31m-print" in shown and "pyc" not in shown
    )
    assert (project / "app.py").read_text() == "print('hi')\n"
    assert (
        on_terminal([*run, command], "y")[0] == 3 and (project / "app.py").read_text() == "new\x1b[2Kline\n"
    )
    assert (
        "nothing has changed" in on_terminal([*run, "true"], "")[1] and harness.client.list_codebases() == []
    )
    patch, said = cli("run", "--review", ".", "echo > unasked", stdin=b"y\n")
    assert "+++ b/unasked" in patch and not (project / "unasked").exists()
    cli("apply", re.search(r"kept (\w+)", said)[1])
    assert (project / "unasked").exists()


def with_mcp(environment, arguments, use):
    async def session():
        command = StdioServerParameters(command=CLI, args=["mcp", *map(str, arguments)], env=environment)
        async with Client(command) as client:

            async def call(tool, **values):
                result = await client.call_tool(tool, values)
                return result.structured_content if result.is_error else result.content[0].text

            await use(client, call)

    asyncio.run(session())


def test_an_mcp_host_works_in_a_sandbox_whose_changes_are_kept(harness, cli, environment, project):
    write_tree(project, {"dos.txt": "a\r\nb\r\na\r\n"})

    async def use(client, call):
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names == {"run_command", "read_file", "write_file", "edit_file", "list_files", "diff"}
        assert await call("list_files") == "app.py\ndocs/\ndos.txt"
        await call("write_file", path="d/new.json", content='{"a": 1}')
        await call("edit_file", path="app.py", old_text="hi", new_text="bye")
        await call("edit_file", path="dos.txt", old_text="a\nb", new_text="c\nd")
        assert await call("read_file", path="dos.txt") == "c\r\nd\r\na\r\n"
        assert (
            await call("run_command", command="python -c 'import app'; cat d/*; exit 2")
            == 'exit code 2\nstdout:\nbye\n{"a": 1}'
        )
        assert "+print('bye')" in (patch := await call("diff")) and "pycache" not in patch

    async def go_on(_, call):
        assert await call("read_file", path="app.py") == "print('bye')\n"

    with_mcp(environment, [project, "--preset", "development"], use)
    (kept,) = cli("ls", "--json")
    assert kept["status"] == "stopped" and (project / "app.py").read_text() == "print('hi')\n"
    with_mcp(environment, [kept["id"]], go_on)
    cli("apply", kept["id"])
    assert (project / "app.py").read_text() == "print('bye')\n"


def test_mcp_failures_are_tool_errors_and_long_output_is_cut(harness, environment, project):
    async def use(_, call):
        for tool, values, code in (
            ("read_file", {"path": "secrets/token"}, "permission_denied"),
            ("run_command", {"timeout": 0}, "invalid_configuration"),
            ("read_file", {"path": "nope"}, "file_not_found"),
            ("write_file", {"path": "app.py", "content": ""}, "permission_denied"),
            ("edit_file", {"path": "app.py", "old_text": "'", "new_text": ""}, "invalid_configuration"),
            ("run_command", {"command": "echo > app.py"}, "permission_denied"),
            ("run_command", {"command": "sleep 9", "timeout": 0.1}, "command_timeout"),
        ):
            error = await call(tool, **values)
            assert (error["code"], error["retryable"]) == (code, False) and "extend_preset" not in error[
                "hint"
            ]
        flood = await call("run_command", command="seq 100000 | tee /tmp/long; truncate -s 1G /tmp/huge")
        assert len(flood) < 30_100 and "characters cut ...]" in flood and flood.endswith("100000\n")
        assert (
            await call("read_file", path="/tmp/long", first_line=5, line_count=2)
            == "5\n6\n[... cut: go on with first_line=7, of 100000 lines ...]"
        )
        assert (await call("read_file", path="/tmp/huge"))["code"] == "resource_limit_exceeded"

    with_mcp(environment, [project, "--preset", "agent-safe"], use)
    assert harness.client.list_codebases() == []


def test_mcp_keeps_committed_work_when_it_is_told_to_end(cli, environment, project):
    with subprocess.Popen(
        [CLI, "mcp", project], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        host.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        host.stdin.flush()
        assert host.stdout.readline()
        (made,) = cli("ls", "--json")
        cli("exec", made["id"], "echo > new")
        cli("commit", made["id"])
        host.terminate()
        assert host.wait(20) == 143
    assert [each["status"] for each in cli("ls", "--json")] == ["stopped"]
