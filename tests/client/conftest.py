import asyncio
import inspect

import pytest

from agentfense_client import AsyncSandbox, AsyncSandboxClient, Sandbox, SandboxClient


class Awaiting:
    """Lets a test that is written for the synchronous classes drive the asynchronous ones on a real loop."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def _settled(self, value):
        if inspect.isawaitable(value):
            value = self._runner.get_loop().run_until_complete(value)
        if inspect.isasyncgen(value):
            return self._iterate(value)
        return Awaiting(value, self._runner) if type(value).__name__.startswith("Async") else value

    def _iterate(self, generator):
        try:
            while (item := self._settled(anext(generator, None))) is not None:
                yield item
        finally:
            self._settled(generator.aclose())

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return Awaiting(value, self._runner) if callable(value) else self._settled(value)

    def __call__(self, *args, **kwargs):
        return self._settled(self._target(*args, **kwargs))

    def __enter__(self):
        return self._settled(self._target.__aenter__())

    def __exit__(self, *details):
        return self._settled(self._target.__aexit__(*details))


@pytest.fixture(params=["sync", "async"])
def classes(request):
    if request.param == "sync":
        yield Sandbox, SandboxClient
    else:
        with asyncio.Runner() as runner:
            yield Awaiting(AsyncSandbox, runner), Awaiting(AsyncSandboxClient, runner)


@pytest.fixture
def client(classes, harness):
    with classes[1](harness.server.endpoint) as opened:
        yield opened


def write_tree(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


@pytest.fixture
def project(tmp_path):
    files = {"app.py": "print('hi')\n", "docs/a.md": "doc", "secrets/token": "SECRET", "id.key": "SECRET"}
    return write_tree(tmp_path / "project", files)


@pytest.fixture
def from_local(classes, harness, project):
    made = []

    def make(preset="development", **options):
        made.append(
            classes[0].from_local(str(project), preset, **{"endpoint": harness.server.endpoint, **options})
        )
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.destroy()
