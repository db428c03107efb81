"""When a failed call is tried again."""

import random
from collections.abc import Collection
from dataclasses import dataclass

from agentfense_proto.errors import ERRORS_BY_CODE, InvalidConfigurationError, SandboxError

RETRYABLE_CODES = frozenset(code for code, kind in ERRORS_BY_CODE.items() if kind.retryable)


@dataclass(frozen=True)
class RetryPolicy:
    """Whatever `codes` holds, a command is tried again only when it is certain that it did not start."""

    attempts: int = 3
    backoff_seconds: float = 0.1
    """The first pause. Each later one is `multiplier` times as long, and all are cut by up to a fifth at random."""
    multiplier: float = 2.0
    max_backoff_seconds: float = 5.0
    codes: Collection[str] = RETRYABLE_CODES

    def __post_init__(self) -> None:
        if (
            self.attempts < 1
            or min(self.backoff_seconds, self.max_backoff_seconds) < 0
            or self.multiplier < 1
        ):
            raise InvalidConfigurationError("A retry policy needs an attempt, and pauses that do not shrink")
        if unknown := set(self.codes) - ERRORS_BY_CODE.keys():
            raise InvalidConfigurationError(
                f"There is no error code {min(unknown)!r}", examples=sorted(RETRYABLE_CODES)
            )

    def pause_after(self, attempt: int, error: SandboxError) -> float | None:
        """None if that attempt, counted from 1, was the last."""
        if attempt >= self.attempts or error.code not in self.codes:
            return None
        growth = self.multiplier ** min(attempt - 1, 64)
        return min(self.backoff_seconds * growth, self.max_backoff_seconds) * random.uniform(0.8, 1)
