"""The Docker runtime through the published SDK, against Docker's own command line."""

from agentfense import RuntimeType, Sandbox

from bench.timing import compare, seconds


def docker_rows(engine, endpoint, name, image, folder):
    options = {"preset": "development", "runtime": RuntimeType.DOCKER, "image": image, "endpoint": endpoint}

    def run_detached():
        return engine.cli("run", "--detach", "--network=none", image, "sleep", "600").strip()

    def timed_run_detached():
        made = []
        taken = seconds(lambda: made.append(run_detached()))
        engine.cli("rm", "--force", *made)
        return taken

    with Sandbox.from_local(str(folder), **options) as sandbox:
        container = run_detached()
        yield compare(
            f'Docker `run("true")`, {name}',
            lambda: seconds(lambda: sandbox.run("true")),
            "`docker exec`",
            lambda: seconds(lambda: engine.cli("exec", container, "sh", "-c", "true")),
            0.1,
            turns=5,
            each_turn=15,
        )

        def start():
            made = []
            taken = seconds(lambda: made.append(Sandbox.from_codebase(sandbox.codebase_id, **options)))
            made[0].destroy()
            return taken

        yield compare(
            f"Docker create and start, {name}", start, "`docker run -d`", timed_run_detached, 1.2, turns=11
        )
