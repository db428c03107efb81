"""Something that a sandbox was refused, by its gate or its proxy."""

from typing import NamedTuple

CONNECT = "connect"


class Denial(NamedTuple):
    operation: str
    path: str
    """For a connection, its host and port."""
    reason: str
    as_written: str
    """For a connection, what its profile would have to list."""
    rule: str | None = None
    other_side: str = ""
    """The source of a rename or link, as written. Some tools name only that."""
    needs: str = ""
    """What a grant could open for it: `read`, `write` or `connect`."""
