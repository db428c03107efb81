"""Pages of objects in the order of their creation. A token stays good while others come and go."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from agentfense_proto.errors import InvalidConfigurationError

T = TypeVar("T")


def page(items: Iterable[T], number_of: Callable[[T], int], size: int, token: str) -> tuple[list[T], str]:
    """A size of 0 means everything."""
    if size < 0 or not re.fullmatch(r"[0-9]{0,19}", token):
        raise InvalidConfigurationError(
            "The page size is negative, or the page token is not one of this server's",
            hint="Pass the next_page_token of the page before, or none for the first page.",
        )
    after = int(token or 0)
    remaining = sorted((item for item in items if number_of(item) > after), key=number_of)
    if not size or len(remaining) <= size:
        return remaining, ""
    return remaining[:size], str(number_of(remaining[size - 1]))
