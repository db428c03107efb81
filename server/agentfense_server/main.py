"""The `agentfense-server` command."""

import argparse
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from agentfense_proto.errors import HostCapabilityError, SandboxError
from agentfense_server.access import token_commands
from agentfense_server.config_sources import FILE_VARIABLE, load_config
from agentfense_server.logs import start_logging
from agentfense_server.startup.doctor import Doctor
from agentfense_server.startup.host_checks import check_host

_SCOPE_MARK = "AGENTFENSE_HAS_OWN_SCOPE"


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument(
        "--config", "-config", type=Path, metavar="FILE", help=f"YAML (default ${FILE_VARIABLE})"
    )
    for flag, key, metavar, text in (
        ("grpc-addr", "server.grpc_addr", "HOST:PORT", "where gRPC is served (default localhost:9000)"),
        ("http-addr", "server.http_addr", "HOST:PORT", "where REST is served (default localhost:8080)"),
        ("data-dir", "storage.data_dir", "FOLDER", "where all state lives (default /var/lib/agentfense)"),
        ("codebase-path", "storage.codebase_path", "FOLDER", "where codebases live, if elsewhere"),
        ("runtime", "runtime.type", "bwrap|docker", "for requests that name none (default bwrap)"),
    ):
        common.add_argument(f"--{flag}", f"-{flag}", dest=key, metavar=metavar, help=text)
    parser = argparse.ArgumentParser(
        prog="agentfense-server",
        description="Runs AI agents' commands in sandboxes. Needs root.",
        parents=[common],
    )
    parser.add_argument("--version", action="store_true", help="print it, and exit")
    commands = parser.add_subparsers(dest="command", title="instead of serving")
    commands.add_parser("doctor", parents=[common], help="check this host, and print the fix for each fault")
    token_commands.add_arguments(commands.add_parser("token", help="create, list or revoke tokens"), common)
    return parser


def _leave_shared_systemd_unit() -> None:
    """From a login shell, start again in a delegated scope: systemd may undo limits in any other group."""
    from agentfense_runtimes.host_cgroup import cgroup_of

    systemd_run = shutil.which("systemd-run")
    if os.environ.get(_SCOPE_MARK) or not systemd_run or not os.path.isdir("/run/systemd/system"):
        return
    try:
        own = cgroup_of()
        needs_scope = own.unified and own.members() != {os.getpid()}
    except HostCapabilityError:  # systemd enables the cpu controller only for units that ask for it.
        needs_scope = os.path.exists("/sys/fs/cgroup/cgroup.controllers")
    if needs_scope:
        options = [
            "--scope",
            "--quiet",
            "--collect",
            "--property=Delegate=yes",
            "--property=TasksMax=infinity",
        ]
        command = [systemd_run, *options, "--", sys.executable, *sys.orig_argv[1:]]
        os.execve(systemd_run, command, {**os.environ, _SCOPE_MARK: "1"})


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.version:
        print("agentfense-server", version("agentfense-server"))
        return
    flags = {key: value for key, value in vars(arguments).items() if "." in key}
    try:
        config = load_config(getattr(arguments, "config", None), flags, os.environ)
        start_logging(config.logging)
        if arguments.command == "token":
            token_commands.run(arguments, config)
            return
        if os.geteuid() == 0:
            _leave_shared_systemd_unit()
        if arguments.command == "doctor":
            doctor = Doctor(config)
            doctor.examine()
            sys.exit(doctor.faults > 0)
        check_host(config.runtime.uid)
        # Imported late, because it loads libraries whose absence check_host explains.
        from agentfense_server.daemon import serve

        serve(config)
    except SandboxError as error:
        sys.exit(f"agentfense-server: {error}")


if __name__ == "__main__":
    main()
