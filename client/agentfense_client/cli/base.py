"""What all commands share: their common options, and how they print results and errors."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import click

from agentfense_client.async_client import DEFAULT_ENDPOINT
from agentfense_client.client import SandboxClient
from agentfense_client.credentials import Credentials
from agentfense_client.retry import RetryPolicy
from agentfense_client.tree_sender import Progress
from agentfense_client.types import Transfer
from agentfense_proto.error_text import printable
from agentfense_proto.errors import SandboxError

_PROGRESS_DELAY_SECONDS = 0.3


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: each for name, each in vars(value).items() if not isinstance(each, bytes)}
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    raise TypeError(f"{type(value)} has no JSON form")


@dataclasses.dataclass
class Invocation:
    endpoint: str = DEFAULT_ENDPOINT
    as_json: bool = False

    @cached_property
    def client(self) -> SandboxClient:
        return SandboxClient(self.endpoint, Credentials.from_environment())

    def show(self, value: Any, text: str = "") -> None:
        if self.as_json:
            click.echo(json.dumps(value, default=_plain))
        elif text:
            click.echo(text)

    def show_table(self, items: Sequence[Any], columns: dict[str, Callable[[Any], object]]) -> None:
        self.show(items, table(items, columns))

    def show_error(self, error: SandboxError, *, output_was_shown: bool = False) -> None:
        if self.as_json:
            self.show({"error": error.as_json(), "result": error.result})
            return
        if output_was_shown:
            vars(error).update(stdout="", stderr="")
        click.echo(f"agentfense: {printable(str(error), one_line=False)}", err=True)

    def show_transfer(self, transfer: Transfer) -> None:
        warn_of_skipped(transfer)
        counts = {"unchanged": transfer.unchanged, "removed": transfer.removed}
        more = "".join(f", {count} {name}" for name, count in counts.items() if count)
        self.show(transfer, f"{transfer.files} copied ({transfer.bytes} bytes){more}")


def table(items: Sequence[Any], columns: dict[str, Callable[[Any], object]]) -> str:
    rows = [list(columns), *([printable(str(cell(item))) for cell in columns.values()] for item in items)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def warn_of_skipped(transfer: Transfer) -> None:
    for path, reason in transfer.skipped.items():
        click.echo(f"agentfense: skipped {printable(path)}: {reason}", err=True)


def _remember(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    if value:
        setattr(context.ensure_object(Invocation), str(parameter.name), value)


class Command(click.Command):
    """Takes the common options, and turns an error into its description and `failure_code`."""

    failure_code = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        endpoint_help = f"The server. Default: $AGENTFENSE_ENDPOINT, or {DEFAULT_ENDPOINT}."
        common: dict[str, Any] = {"expose_value": False, "callback": _remember}
        self.params += [
            click.Option(["--endpoint"], metavar="HOST:PORT", help=endpoint_help, **common),
            click.Option(
                ["--json", "as_json"], is_flag=True, help="Print results and errors as JSON.", **common
            ),
        ]

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except SandboxError as error:
            context.ensure_object(Invocation).show_error(error)
            context.exit(self.failure_code)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                click.echo(f"agentfense: {printable(str(error))}", err=True)
            context.exit(self.failure_code)


class Group(Command, click.Group):
    command_class = Command
    group_class = type


def new_invocation() -> Invocation:
    return Invocation(os.environ.get("AGENTFENSE_ENDPOINT") or DEFAULT_ENDPOINT)


def completing(listing: Callable[[SandboxClient], Sequence[Any]]) -> Callable[..., list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        try:
            client = SandboxClient(
                context.ensure_object(Invocation).endpoint,
                Credentials.from_environment(),
                retry=RetryPolicy(attempts=1),
            )
            return [each.id for each in listing(client) if each.id.startswith(typed)]
        except SandboxError:
            return []

    return complete


complete_sandbox = completing(SandboxClient.list_sandboxes)
complete_codebase = completing(SandboxClient.list_codebases)


@contextmanager
def progress_display(verb: str) -> Iterator[Progress]:
    """Shows on a terminal, once the transfer has taken long enough for anyone to wonder."""
    started = datetime.now()
    bars: list[Any] = []

    def update(transfer: Transfer) -> None:
        if not bars:
            if (
                datetime.now() - started
            ).total_seconds() < _PROGRESS_DELAY_SECONDS or not sys.stderr.isatty():
                return
            from rich import progress
            from rich.console import Console

            columns = (
                progress.SpinnerColumn(),
                "{task.description}",
                progress.FileSizeColumn(),
                progress.TransferSpeedColumn(),
            )
            bar = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            bars.extend((bar, bar.add_task(verb, total=None)))
            bar.start()
        bars[0].update(bars[1], completed=transfer.bytes, description=f"{verb} {transfer.files} files")

    try:
        yield update
    finally:
        if bars:
            bars[0].stop()
