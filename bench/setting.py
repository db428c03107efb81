"""What the parts of the benchmark share: inputs, scratch space, servers and baselines."""

import itertools
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from bench.timing import compare, seconds
from tests.docker_engine import IMAGES, DockerEngine
from tests.server_process import CHECKOUT, ServerProcess

INPUTS = CHECKOUT / ".cache/bench"
SMALL, USUAL, LARGE = CHECKOUT / "examples/shop", INPUTS / "django", INPUTS / "large"
TREES = {"Django": USUAL, "10x": LARGE}
CLI = str(Path(sys.executable).with_name("agentfense"))
ONE_SHOT = "one-shot bwrap"


def process(*command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return seconds(lambda: subprocess.run(command, check=True, **quiet | options))


def one_shot_bwrap():
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr"]
    for name in ("bin", "lib", "lib64"):
        command += ["--symlink", f"usr/{name}", f"/{name}"]
    command += ["--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", "true"]
    return seconds(lambda: subprocess.run(command, check=True))


def against_one_shot(what, work, target, each_turn=50):
    return compare(what, work, ONE_SHOT, one_shot_bwrap, target, turns=15, each_turn=each_turn)


@contextmanager
def bare_server():
    command = [sys.executable, "-m", "bench.bare_server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bare:
        yield bare.stdout.readline().strip()


class Setting:
    """Nothing is removed until the end: on ext4, fresh removals slow the next creations severalfold."""

    def __init__(self, scratch):
        self._scratch, self._numbers = scratch, itertools.count()

    def new_path(self):
        return self._scratch / str(next(self._numbers))

    def new_folder(self):
        (folder := self.new_path()).mkdir()
        return folder

    @contextmanager
    def server(self, config=None, **options):
        server = ServerProcess(self.new_folder(), config, **options)
        try:
            yield server
        finally:
            server.stop()

    @contextmanager
    def engine(self):
        with closing(DockerEngine()) as engine:
            for name in IMAGES:
                engine.load(name)
            yield engine

    def against_cp(self, what, work, folder, target=None):
        return compare(
            what,
            work,
            "`cp -r`",
            lambda: process("cp", "-r", folder, self.new_path()),
            target,
            turns=3 if folder == LARGE else 5,
        )
