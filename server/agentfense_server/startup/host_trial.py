"""Proves that this host confines, before the server takes any call."""

from contextlib import closing
from pathlib import Path

from agentfense_policies.policy import policy_for
from agentfense_policies.rules import Level, Rule
from agentfense_proto.errors import HostCapabilityError
from agentfense_runtimes.berth import Berth
from agentfense_runtimes.cgroups import Limits
from agentfense_runtimes.command import Command
from agentfense_runtimes.enclosure import Runtime
from agentfense_runtimes.launcher import LaunchError
from agentfense_runtimes.live_sandbox import LiveSandbox, plan_for
from agentfense_runtimes.private_folders import PrivateFolders
from agentfense_runtimes.processes import Hooks, Host
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import Entry
from agentfense_runtimes.workspace.tree import Tree
from agentfense_runtimes.workspace.view import build_view
from agentfense_runtimes.workspace.workspace import Workspace

_CONFINED = ("CapBnd:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")


class _Nothing:
    """An empty codebase."""

    generation = 0
    parent = None

    def __init__(self, folder: Path) -> None:
        self.blobs, self.entries = Blobs(folder, 0), Tree[Entry]()

    def changed_since(self, generation: int) -> list[str]:
        return []

    def own_paths(self) -> list[str]:
        return []

    def commit(self, *_: object, **__: object) -> None:
        raise AssertionError("a trial is never published")


def check_by_trial(host: Host, runtime: Runtime, folder: Path) -> None:
    """Runs a command in a real sandbox."""
    codebase = _Nothing(folder)
    placement = Placement(policy_for((Rule("/trial", Level.WRITE),)), codebase.blobs, host.uid)
    try:
        workspace = Workspace(
            "", codebase, placement, build_view(folder / "view", codebase, placement), folder, {}
        )
    except OSError as error:
        raise HostCapabilityError(
            f"overlayfs cannot be mounted in the data folder: {error.strerror}",
            hint="Run 'modprobe overlay', and keep the data folder on a local file system such as ext4, XFS "
            "or btrfs. In a container it must be a volume, and root needs CAP_SYS_ADMIN.",
        ) from None
    limits = Limits(memory_bytes=64 << 20, cpu_quota=0, cpu_shares=1024, pids_limit=64)
    probe = Command("mkdir trial && cat /proc/self/status", timeout=60)
    try:
        with (
            closing(workspace),
            closing(
                LiveSandbox(
                    Berth(host, plan_for(host, runtime, "", "", limits, workspace, Hooks(), False), "trial"),
                    PrivateFolders(folder, host.uid).mounts(),
                    workspace,
                    Hooks(),
                )
            ) as sandbox,
            closing(sandbox.run(probe)) as execution,
        ):
            output = b"".join(data for _, data in execution.output()).decode(errors="replace")
    except (LaunchError, OSError) as error:
        output = str(error)
    if not all(line in output for line in (*_CONFINED, f"Uid:\t{host.uid}\t")):
        raise HostCapabilityError(
            f"A trial command could not be confined: {output[-500:].strip()}",
            hint="The server needs root's full capabilities, namespaces and seccomp filters.",
        )
