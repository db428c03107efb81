"""Durations and sizes as people write them, in files and on the command line."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION_PART = re.compile(rf"{_NUMBER}\s*(ms|s|m|h|d)\s*")
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?")


def parse_seconds(written: str) -> float:
    text = written.strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"{written!r} is not a duration such as 30s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds > 1e10:
        raise ValueError(f"{written!r} is too long")
    return seconds


def parse_bytes(written: str) -> int:
    if not (size := _SIZE.fullmatch(written.strip().lower())):
        raise ValueError(f"{written!r} is not a size such as 512m or 2g")
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))
