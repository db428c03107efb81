"""Commands that show what is happening."""

import json
import sys
import time

import click

from agentfense_client.cli.base import Command, Invocation, complete_sandbox, table
from agentfense_client.types import Usage
from agentfense_client.utils import human_readable_size


@click.command(cls=Command)
@click.option("-f", "--follow", is_flag=True, help="Go on with new events.")
@click.argument("sandbox", default="", shell_complete=complete_sandbox)
@click.pass_obj
def audit(invocation: Invocation, sandbox: str, follow: bool) -> None:
    """Print the audit log, or one sandbox's part of it."""
    for event in invocation.client.audit(sandbox, follow=follow):
        # As JSON strings, no value can pass for another field or drive the terminal.
        details = " ".join(f"{name}={json.dumps(value)}" for name, value in event.details.items())
        line = (
            f"{event.time:%Y-%m-%d %H:%M:%S} {event.caller} {event.sandbox_id or '-'} {event.kind} {details}"
        )
        invocation.show(event, line.replace("\x7f", "\\u007f"))


@click.command(cls=Command, short_help="Show each running sandbox's CPU, memory and denials.")
@click.option("--interval", type=click.FloatRange(0.1, 3600), default=1.0, help="In seconds.")
@click.option("--once", is_flag=True, help="Print one table, as when the output is not a terminal.")
@click.pass_obj
def top(invocation: Invocation, interval: float, once: bool) -> None:
    """Show each running sandbox's CPU, memory and denials, live."""
    latest = invocation.client.list_usage()
    if invocation.as_json:
        invocation.show(latest)
        return
    taken = time.monotonic()

    def next_table() -> str:
        nonlocal latest, taken
        before, since = {each.sandbox_id: each.cpu_time for each in latest}, taken
        time.sleep(interval)
        latest, taken = invocation.client.list_usage(), time.monotonic()

        def cores(usage: Usage) -> float:
            used = usage.cpu_time - before.get(usage.sandbox_id, usage.cpu_time)
            return max(used.total_seconds(), 0) / (taken - since)

        return table(
            sorted(latest, key=cores, reverse=True),
            {
                "SANDBOX": lambda each: each.sandbox_id,
                "TENANT": lambda each: each.tenant,
                "CPU": lambda each: f"{cores(each):.0%}",
                "MEMORY": lambda each: human_readable_size(each.memory_bytes),
                "LIMIT": lambda each: human_readable_size(each.memory_limit_bytes),
                "PIDS": lambda each: each.pids,
                "DENIALS": lambda each: each.denials,
            },
        )

    if once or not sys.stdout.isatty():
        click.echo(next_table())
        return
    from rich.live import Live
    from rich.text import Text

    with Live(screen=True, auto_refresh=False) as screen:
        while True:
            screen.update(Text(next_table()), refresh=True)
