"""A path rule as its author wrote it."""

from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

PRESETS_FOLDER = Path(__file__).with_name("presets")


class Level(IntEnum):
    """Numbered as `Permission` is on the wire."""

    NONE = 1
    VIEW = 2
    READ = 3
    WRITE = 4


class PatternType(IntEnum):
    """Numbered as on the wire."""

    GLOB = 1
    DIRECTORY = 2
    FILE = 3


class Rule(NamedTuple):
    pattern: str
    level: Level
    priority: int = 0
    type: PatternType = PatternType.GLOB
    ask: Level = Level.NONE
    """The level to which a grant may raise it."""

    def __str__(self) -> str:
        priority = f", priority {self.priority}" if self.priority else ""
        ask = f", {self.ask.name.lower()} with a grant" if self.ask > self.level else ""
        return f"{self.pattern!r} ({self.level.name.lower()}{ask}{priority})"
