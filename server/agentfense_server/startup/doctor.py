"""`agentfense-server doctor`: checks the host, and prints the fix for each fault."""

import platform
import secrets
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from agentfense_proto.errors import HostCapabilityError, SandboxError
from agentfense_server.config import Config
from agentfense_server.startup.folders import data_path
from agentfense_server.startup.host_checks import check_host

_USERNS_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Doctor:
    """It makes a folder and cgroups of its own, so it can run beside a server.

    It imports the runtimes only once libseccomp is known to be there.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.faults = 0

    def examine(self) -> None:
        if not self._check("kernel, root and libseccomp", self._host):
            return
        self._check("identifying local callers", self._socket_owners)
        with ExitStack() as self._held:
            if all(
                [
                    self._check("data folder", self._folder),
                    self._check("cgroups", self._cgroups),
                    self._check("bubblewrap", self._bubblewrap),
                ]
            ):
                self._check("a trial sandbox", self._trial)
        self._check("AppArmor", self._apparmor)
        self._check("Docker", self._docker, is_needed=self._config.runtime.type == "docker")

    def _check(self, name: str, check: Callable[[], str], *, is_needed: bool = True) -> bool:
        try:
            print(f"ok     {name}: {check()}")
            return True
        except (SandboxError, OSError) as error:
            self.faults += is_needed
            print(f"{'FAULT' if is_needed else 'note '}  {name}: " + str(error).replace("\n", "\n       "))
            return False

    def _host(self) -> str:
        check_host(self._config.runtime.uid)
        return f"Linux {platform.release()}"

    def _socket_owners(self) -> str:
        from agentfense_runtimes.network.socket_owner import check_available

        check_available()
        return "sock_diag answers"

    def _folder(self) -> str:
        from agentfense_runtimes import kernel

        storage = self._config.storage
        wanted = (storage.mount_path or data_path(storage)).resolve()
        existing = next(each for each in (wanted, *wanted.parents) if each.is_dir())
        self._scratch = Path(
            self._held.enter_context(tempfile.TemporaryDirectory(prefix=".doctor-", dir=existing))
        )
        free = shutil.disk_usage(existing).free
        if free < min(storage.reserve, shutil.disk_usage(existing).total // 4):
            raise HostCapabilityError(
                f"{existing} has only {free >> 20} MiB free", hint="Make room, or lower storage.reserve."
            )
        if kernel.enforces_project_quotas(str(existing)):
            return f"{free >> 20} MiB free, with project quotas"
        return (
            f"{free >> 20} MiB free. Disk limits are kept by watching; mount it with prjquota for exact ones."
        )

    def _cgroups(self) -> str:
        from agentfense_runtimes.host_cgroup import server_cgroup

        self._cgroup = self._held.enter_context(server_cgroup(f"agentfense-doctor-{secrets.token_hex(4)}"))
        return "v2" if self._cgroup.unified else "v1"

    def _bubblewrap(self) -> str:
        from agentfense_runtimes.bubblewrap import find_program

        return find_program(self._config.runtime.bwrap_path)

    def _trial(self) -> str:
        from agentfense_runtimes.bubblewrap import Bubblewrap
        from agentfense_runtimes.launcher import Launcher
        from agentfense_runtimes.processes import Host
        from agentfense_runtimes.reaper import Reaper
        from agentfense_server.startup.host_trial import check_by_trial

        runtime = self._config.runtime
        bubblewrap = Bubblewrap(runtime.bwrap_path, self._scratch / "etc", runtime.uid, self._cgroup)
        with closing(Launcher()) as launcher, closing(Reaper()) as reaper:
            check_by_trial(
                Host(launcher, runtime.uid, runtime.gate, reaper), bubblewrap, self._scratch / "trial"
            )
        return "overlayfs, namespaces, seccomp and limits work"

    def _apparmor(self) -> str:
        if _USERNS_RESTRICTION.exists() and _USERNS_RESTRICTION.read_text().strip() != "0":
            return "it restricts user namespaces, which the server does not use"
        return "it does not restrict user namespaces"

    def _docker(self) -> str:
        from agentfense_runtimes.docker_engine import Engine

        with Engine(self._config.runtime.docker.host).calls() as api:
            info = api.info()
        if any("rootless" in option for option in info.get("SecurityOptions") or ()):
            raise HostCapabilityError(
                "The engine is rootless", hint="Point runtime.docker.host at one that runs as root."
            )
        return f"engine {info['ServerVersion']}"
