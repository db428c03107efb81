"""The options that describe a new sandbox, and making one from a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from agentfense_client.cli import origins
from agentfense_client.cli.base import Invocation, progress_display, warn_of_skipped
from agentfense_client.client import SandboxClient
from agentfense_client.credentials import Credentials
from agentfense_client.presets import PRESET_DEVELOPMENT, list_presets
from agentfense_client.sandbox import Sandbox
from agentfense_client.types import (
    PatternType,
    Permission,
    PermissionRule,
    ResourceLimits,
    Transfer,
)
from agentfense_policies.units import parse_bytes, parse_seconds

F = TypeVar("F", bound=Callable[..., Any])

_OWNS_CODEBASE = "cli.owns-codebase"
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
isolated_option = click.option(
    "--isolated", is_flag=True, help="Keep its changes apart, for diff, commit and apply."
)


def _cores(written: str) -> float:
    if not 0.01 <= (cores := float(written)) <= 100_000:
        raise ValueError(f"{written} is not a number of cores from 0.01 up")
    return cores


def policy_options(command: F) -> F:
    command = click.option(
        "--policy",
        type=click.Path(dir_okay=False, path_type=Path),
        help="A YAML or JSON file of rules. They follow the preset's, if one is named.",
    )(command)
    return click.option(
        "--preset",
        metavar="NAME",
        shell_complete=lambda _, __, typed: [name for name in list_presets() if name.startswith(typed)],
        help=f"Default: {PRESET_DEVELOPMENT}, unless there is a --policy.",
    )(command)


def sandbox_options(command: F) -> F:
    for option in (
        click.option("--expires-in", type=parse_seconds, metavar="DURATION", help="Such as 30m."),
        click.option("--disk", type=parse_bytes, metavar="SIZE", help="The limit on what it writes."),
        click.option("--pids", type=click.IntRange(1), help="The limit on processes and threads."),
        click.option("--cpus", type=_cores, metavar="CORES", help="The CPU quota, in cores."),
        click.option("--memory", type=parse_bytes, metavar="SIZE", help="Such as 512m."),
        click.option("--network", metavar="PROFILE", help="One of the server's network profiles."),
        click.option("--label", "labels", multiple=True, callback=name_value_pairs, metavar="NAME=VALUE"),
    ):
        command = option(command)
    return policy_options(command)


def name_value_pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{bad[0]!r} is not NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def chosen_preset(preset: str | None, policy: Path | None) -> str:
    return preset or ("" if policy else PRESET_DEVELOPMENT)


def rules_in(policy: Path | None) -> list[PermissionRule]:
    if policy is None:
        return []
    from agentfense_policies.policy_files import read_policy

    return [
        PermissionRule(
            rule.pattern,
            Permission[rule.level.name],
            PatternType[rule.type.name],
            rule.priority,
            Permission[rule.ask.name] if rule.ask > rule.level else None,
        )
        for rule in read_policy(policy)
    ]


@dataclass
class NewSandbox:
    preset: str | None
    policy: Path | None
    labels: dict[str, str]
    memory: int | None
    cpus: float | None
    pids: int | None
    disk: int | None
    expires_in: float | None
    network: str | None
    isolated: bool = False

    def on_folder(self, invocation: Invocation, folder: Path) -> Sandbox:
        latest = [Transfer()]
        self.labels[_OWNS_CODEBASE] = "true"
        with progress_display("Uploading") as show:

            def progress(transfer: Transfer) -> None:
                latest[0] = transfer
                show(transfer)

            sandbox = Sandbox.from_local(folder, progress=progress, **self._arguments(invocation))
        warn_of_skipped(latest[0])
        origins.remember(sandbox.codebase_id, folder)
        return sandbox

    def on_codebase(self, invocation: Invocation, codebase_id: str) -> Sandbox:
        return Sandbox.from_codebase(codebase_id, **self._arguments(invocation))

    def _arguments(self, invocation: Invocation) -> dict[str, Any]:
        return {
            "preset": chosen_preset(self.preset, self.policy),
            "permissions": rules_in(self.policy),
            "resources": ResourceLimits(
                self.memory, round((self.cpus or 0) * 100_000), None, self.pids, self.disk
            ),
            "endpoint": invocation.endpoint,
            "secure": Credentials.from_environment(),
            "labels": self.labels,
            "network": self.network,
            "isolated": self.isolated,
            "expires_in": timedelta(seconds=self.expires_in or 0),
        }


def destroy(client: SandboxClient, sandbox_id: str, *, keep_codebase: bool = False) -> None:
    """A copy of a folder that was uploaded for it goes too, unless others use it."""
    info = client.get_sandbox(sandbox_id)
    delete = (
        not keep_codebase
        and _OWNS_CODEBASE in info.labels
        and len(client.list_sandboxes(info.codebase_id)) == 1
    )
    client.destroy_sandbox(sandbox_id, discard_changes=delete)
    origins.forget(sandbox_id)
    if delete:
        client.delete_codebase(info.codebase_id)
        origins.forget(info.codebase_id)
