"""The published SDK uploads pyflakes, runs pyflakes' own tests in a sandbox, and reads the report back."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyflakes
import pytest
from agentfense import AsyncSandbox, Sandbox

from tests.server_process import CHECKOUT

SUITE = "python -m unittest discover pyflakes 2> /output/report.txt"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(Path(pyflakes.__file__).parent, tmp_path / "pyflakes")
    (tmp_path / "bin").mkdir()
    shutil.copy(Path(sys.executable).with_name("pyflakes"), tmp_path / "bin")
    return str(tmp_path)


def assert_passed(result, report):
    assert result.exit_code == 0, report
    assert int(re.search(r"Ran (\d+) tests", report)[1]) > 700


def test_sync(harness, project):
    with Sandbox.from_local(project, preset="agent-safe", endpoint=harness.server.endpoint) as sandbox:
        assert_passed(sandbox.run(SUITE), sandbox.read_file("/output/report.txt"))
    assert harness.client.list_codebases() == []


def test_async(harness, project):
    async def run():
        sandbox = await AsyncSandbox.from_local(
            project, preset="agent-safe", endpoint=harness.server.endpoint
        )
        async with sandbox:
            assert_passed(await sandbox.run(SUITE), await sandbox.read_file("/output/report.txt"))
            assert [chunk async for chunk in sandbox.exec_stream("echo hi")] == [b"hi\n"]
            async with await sandbox.session() as session:
                await session.exec("cd pyflakes")
                assert (await session.exec("pwd")).stdout == "/workspace/pyflakes\n"

    asyncio.run(run())


def test_the_quickstart(harness):
    command = [sys.executable, CHECKOUT / "examples/quickstart.py", harness.server.endpoint]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for expected in ("Ran 1 test", "No such file", "cannot write /workspace/prices.py"):
        assert expected in printed
