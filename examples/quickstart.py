"""Runs a small project's tests in a sandbox: `.venv/bin/python examples/quickstart.py [HOST:PORT [IMAGE]]`."""

import sys
from pathlib import Path

from agentfense import PermissionDeniedError, RuntimeType, Sandbox

project = Path(__file__).with_name("shop")
endpoint = sys.argv[1] if len(sys.argv) > 1 else "localhost:9000"
docker = {"runtime": RuntimeType.DOCKER, "image": sys.argv[2]} if len(sys.argv) > 2 else {}

# Under agent-safe the code is read-only, /output is writable, and secrets do not exist.
with Sandbox.from_local(str(project), preset="agent-safe", endpoint=endpoint, **docker) as sandbox:
    sandbox.run("python -m unittest 2> /output/report.txt", raise_on_error=True)
    print(sandbox.read_file("/output/report.txt"))

    print(sandbox.run("cat secrets/token.txt").stderr)

    try:
        sandbox.run("echo 'total = 0' > prices.py")
    except PermissionDeniedError as error:
        print(error)
