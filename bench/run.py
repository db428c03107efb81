"""`python -m bench.run TREE [WORD...]`: times the server on a tree, and fails if it misses a target."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from agentfense import Sandbox, SandboxClient, get_preset

from bench.client import ClientBench
from bench.timing import HEADER, compare, seconds
from tests.server_process import ServerProcess

ONE_SHOT = "one-shot bwrap"
PLAIN = "a plain folder"


def one_shot_bwrap():
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr"]
    for name in ("bin", "lib", "lib64"):
        command += ["--symlink", f"usr/{name}", f"/{name}"]
    command += ["--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", "true"]
    return seconds(lambda: subprocess.run(command, check=True))


class Bench:
    def __init__(self, tree, scratch, server):
        endpoint = server.endpoint
        self.tree, self.scratch, self.server, self.endpoint = str(tree), scratch, server, endpoint
        self.client = SandboxClient(endpoint)
        self.sandbox = self.from_local(endpoint)

    def from_local(self, endpoint):
        return Sandbox.from_local(self.tree, preset="development", endpoint=endpoint)

    def run(self, command):
        return seconds(lambda: self.sandbox.run(command, timeout=600, raise_on_error=True))

    def against_one_shot(self, what, work, target, each_turn=50):
        return compare(what, work, ONE_SHOT, one_shot_bwrap, target, turns=5, each_turn=each_turn)

    def commands(self):
        yield self.against_one_shot('`run("true")`', lambda: self.run("true"), 0.6)
        with self.from_local(self.endpoint) as busy:
            busy.run("mkdir many && cd many && seq 30000 | xargs touch", raise_on_error=True)
            yield self.against_one_shot(
                "the same, after it wrote 30,000 files", lambda: seconds(lambda: busy.run("true")), 0.6
            )
        with self.sandbox.session() as session:
            yield self.against_one_shot(
                "`true` in a shell session", lambda: seconds(lambda: session.exec("true")), None
            )

    def starts(self):
        rules, started = get_preset("development"), []

        def start():
            started.append(self.client.create_sandbox(self.sandbox.codebase_id, rules).id)
            self.client.start_sandbox(started[-1])
            assert self.client.exec(started[-1], "true").exit_code == 0

        def destroy():
            self.client.destroy_sandbox(started.pop())

        def start_alone():
            taken = seconds(start)
            destroy()
            return taken

        yield self.against_one_shot("create, start, first result", start_alone, 6, 20)
        yield self.against_one_shot(
            "the same, then destroy", lambda: seconds(start) + seconds(destroy), 10, 20
        )

    def files(self):
        plain = self.scratch / "plain"
        shutil.copytree(self.tree, plain)
        environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}

        def outside(command):
            return seconds(
                lambda: subprocess.run(["bash", "-c", command], cwd=plain, env=environment, check=True)
            )

        for what, command in (
            ("`grep -r`", "grep -rI import . | wc -l >/dev/null"),
            ("`find`", "find . >/dev/null"),
        ):
            yield compare(
                what, lambda c=command: self.run(c), PLAIN, lambda c=command: outside(c), 2, turns=15
            )
        numbers, names = itertools.count(), " ".join(sorted(os.listdir(plain)))

        def copy():
            folder = f"copy{next(numbers)}"
            return f"mkdir {folder} && cp -r {names} {folder}"

        yield compare("`cp -r`", lambda: self.run(copy()), PLAIN, lambda: outside(copy()), 4, turns=7)

    def uploads(self):
        def upload(endpoint):
            """Nothing is removed between turns, as in the other rows that create files."""
            return seconds(lambda: self.from_local(endpoint))

        command = [sys.executable, "-m", "bench.discarding_server"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as discarding:
            nowhere = discarding.stdout.readline().strip()
            yield compare(
                "`from_local`",
                lambda: upload(self.endpoint),
                "a server that discards uploads",
                lambda: upload(nowhere),
                1.6,
                turns=3,
            )


def main(tree, *words):
    rows = []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        server = ServerProcess(Path(scratch))
        try:
            bench = Bench(Path(tree), Path(scratch), server)
            print(f"{bench.client.get_codebase(bench.sandbox.codebase_id).file_count} files\n\n{HEADER}")
            ours = ClientBench(bench)
            parts = (
                bench.commands,
                bench.starts,
                ours.client_commands,
                ours.client_transfers,
                ours.command_line,
            )
            for part in (
                *parts,
                bench.files,
                bench.uploads,
                ours.rest,
                ours.neighbours,
                ours.network,
                ours.review,
                ours.docker,
            ):
                if not words or part.__name__ in words:
                    for row in part():
                        print(row, flush=True)
                        rows.append(row)
        finally:
            server.stop()
    sys.exit(any(row.is_missed for row in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
