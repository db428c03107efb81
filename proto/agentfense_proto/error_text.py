"""The one formatter of errors: for exceptions, gRPC status messages and the command line."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_OUTPUT_SHOWN = 500
_UNPRINTABLE = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def describe(
    attributes: Mapping[str, Any], message: str, hint: str, examples: Sequence[str], commands: Sequence[str]
) -> str:
    """What happened, then the suggested fix, valid examples and recovery commands."""
    lines = [message, attributes.get("details")]
    if request_id := attributes.get("request_id"):
        lines.append(f"Request id: {request_id}")
    if int(attributes.get("exit_code", 0)):
        lines.append(f"Exit code: {attributes['exit_code']}")
    for stream in ("stdout", "stderr"):
        if output := attributes.get(stream, "").rstrip():
            lines.append(f"End of {stream}: {end_of(output, _OUTPUT_SHOWN)}")
    lines.append(hint and f"Suggested fix: {hint}")
    for title, items in (("Valid examples", examples), ("Recovery commands", commands)):
        if items:
            lines += [f"{title}:", *(f"  {item}" for item in items)]
    return "\n".join(line for line in lines if line)


def end_of(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"[...]{text[-longest:]}"


def printable(text: str, *, one_line: bool = True) -> str:
    """Names and messages come from sandboxes, and must not drive the terminal."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    return text.replace("\n", "\\n") if one_line else text
