"""Work on files inside a sandbox, against the same work in a plain folder."""

import itertools
import os
import shutil
import time
from pathlib import Path

import pyflakes

import agentfense_client as af
from bench.setting import INPUTS, LARGE, TREES, process
from bench.timing import compare, seconds

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
_SETTLING_SECONDS = (
    1  # The server syncs and audits an upload in the background. `from_local` has that in its time.
)


def rows(setting):
    with setting.server() as server:

        def against_plain(what, folder, preset, command, target, turns):
            """`$n` in the command is a new number each time."""
            sandbox, numbers = (
                af.Sandbox.from_local(folder, preset, endpoint=server.endpoint),
                itertools.count(),
            )
            sandbox.download("", plain := setting.new_path())
            return compare(
                what,
                lambda: seconds(
                    lambda: sandbox.run(f"n={next(numbers)}; {command}", 600, raise_on_error=True)
                ),
                "a plain folder",
                lambda: process("bash", "-c", f"n={next(numbers)}; {command}", cwd=plain, env=ENVIRONMENT),
                target,
                turns=turns,
            )

        for name, tree in TREES.items():
            few = 3 if tree == LARGE else 7
            yield against_plain(
                f"`grep -r`, {name}",
                tree,
                "development",
                "grep -rI import . | wc -l >/dev/null",
                1.4,
                3 * few,
            )
            yield against_plain(f"`find`, {name}", tree, "development", "find . >/dev/null", 1.4, 3 * few)
            copy = f"mkdir copy$n && cp -r {' '.join(os.listdir(tree))} copy$n"
            for preset, target in (("development", 3), ("full-access", 1.6)):
                yield against_plain(f"`cp -r` under `{preset}`, {name}", tree, preset, copy, target, few)
            yield _first_start(setting, server, name, tree)
        shutil.copytree(Path(pyflakes.__file__).parent, (suite := setting.new_folder()) / "pyflakes")
        tests = "python3 -m unittest $(ls pyflakes/test/test_*.py | grep -v test_api) 2>/dev/null"
        yield against_plain("pyflakes' test suite", suite, "development", tests, 1.1, 15)
        build = "mkdir out$n && cd out$n && gcc -c -I../include ../{common,dec,enc,tools}/*.c && gcc *.o -lm"
        yield against_plain("a build of Brotli", INPUTS / "brotli/c", "development", build, 1.1, 7)


def _first_start(setting, server, name, tree):
    client = af.SandboxClient(server.endpoint)

    def start():
        client.upload_folder(codebase := client.create_codebase("bench", "bench").id, tree)
        time.sleep(_SETTLING_SECONDS)
        os.sync()
        return seconds(
            lambda: af.Sandbox.from_codebase(codebase, "development", endpoint=server.endpoint).run("true")
        )

    return setting.against_cp(f"first start on a new codebase, {name}", start, tree, 1.2)
