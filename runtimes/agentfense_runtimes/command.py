"""What a caller asks a sandbox to run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

MAX_ARGUMENT_BYTES = 128 * 1024 - 1  # The kernel's limit on one argument or variable.


@dataclass(frozen=True)
class Command:
    text: str
    timeout: float
    stdin: Iterable[bytes] | None = None
    """It is read only as fast as the command takes it."""
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""
    measure: bool = False
    takes_signals: bool = False
    terminal_size: tuple[int, int] | None = None
