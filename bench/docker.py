"""The Docker runtime through the published SDK, against Docker's own command line."""

import time

from agentfense import RuntimeType, Sandbox

from bench.setting import SMALL
from bench.timing import compare, seconds
from tests.docker_engine import IMAGES


def rows(setting):
    with setting.engine() as engine:
        for warm in (0, 2):
            config = {"runtime": {"docker": {"host": engine.host, "warm_sandboxes": warm}}}
            with setting.server(config) as server:
                for name, image in IMAGES.items():
                    yield from _rows(engine, server.endpoint, name, image, warm)


def _rows(engine, endpoint, name, image, warm):
    options = {"preset": "development", "runtime": RuntimeType.DOCKER, "image": image, "endpoint": endpoint}

    def timed(start, end):
        made = []
        time.sleep(0.6)  # For the pool to fill, and the last container to go.
        taken = seconds(lambda: made.append(start()))
        end(*made)
        return taken

    def run_detached():
        return engine.cli("run", "--detach", "--network=none", image, "sleep", "600").strip()

    def remove(container):
        engine.cli("rm", "--force", container)

    with Sandbox.from_local(str(SMALL), **options) as sandbox:
        yield compare(
            f"create and start{' with a warm pool' * bool(warm)}, {name}",
            lambda: timed(lambda: Sandbox.from_codebase(sandbox.codebase_id, **options), Sandbox.destroy),
            "`docker run -d`",
            lambda: timed(run_detached, remove),
            0.1 if warm else 1.2,
            turns=7,
        )
        if not warm:
            container = run_detached()
            yield compare(
                f'`run("true")`, {name}',
                lambda: seconds(lambda: sandbox.run("true")),
                "`docker exec`",
                lambda: seconds(lambda: engine.cli("exec", container, "sh", "-c", "true")),
                0.1,
                turns=5,
                each_turn=10,
            )
            remove(container)
