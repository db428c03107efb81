"""Starts one of our modules in a Python that loads nothing else, and so is quick to start and to fork."""

import sys
from pathlib import Path


def command_for(module: str) -> list[str]:
    """It calls the module's `main`."""
    boot = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", boot, str(Path(__file__).parents[1])]
