import errno
import os
import platform
import socket

import pyseccomp
import pytest

from tests.harness import RESULTS_ONLY, output

pytestmark = pytest.mark.every_runtime


@pytest.fixture(params=["guest", "launch", "session"])
def inside(request, harness):
    """Runs a command in each of the ways that a process enters a sandbox."""
    sandbox = harness.sandbox(labels=RESULTS_ONLY)
    if request.param == "session":
        return sandbox.session().exec
    return lambda command: sandbox.exec(command, "input" if request.param == "launch" else None)


@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_an_unprivileged_user_with_no_way_up(inside):
    status = dict(line.split(":", 1) for line in inside("cat /proc/self/status").stdout.splitlines())
    assert {status[name].strip() for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {"0" * 16}
    assert [status[name].strip() for name in ("NoNewPrivs", "Seccomp", "Groups")] == ["1", "2", ""]
    assert set(status["Uid"].split() + status["Gid"].split()) == {"60900"}


@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_its_own_namespaces(inside):
    for name in ("pid", "net", "ipc", "uts", "mnt", "cgroup"):
        own = inside(f"readlink /proc/self/ns/{name}").stdout.strip()
        assert own.startswith(name) and own != os.readlink(f"/proc/self/ns/{name}")


def test_none_of_the_servers_environment(inside):
    assert "s3cret" not in inside("env; cat /proc/[0-9]*/environ").stdout
    names = set(inside("env | cut -d= -f1").stdout.split())
    assert names - {"HOSTNAME", "PIP_BREAK_SYSTEM_PACKAGES"} == {
        "PATH",
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "LANG",
        "PWD",
        "SHLVL",
        "_",
    }


def errno_of(inside, name, *arguments):
    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    call = f"c.syscall({number}, *map(ctypes.c_long, {list(arguments) or [0] * 6}))"
    script = f"import ctypes; c = ctypes.CDLL(None, use_errno=True); print({call}, ctypes.get_errno())"
    result, code = inside(f"python3 -S -c '{script}'").stdout.split()
    return int(code) if result == "-1" else 0


def test_the_deny_list(inside):
    for name in (
        "ptrace",
        "keyctl",
        "bpf",
        "unshare",
        "setns",
        "mount",
        "perf_event_open",
        "process_vm_readv",
    ):
        assert errno_of(inside, name) == errno.EPERM, name
    for name in ("io_uring_setup", "clone3", "openat2"):
        assert errno_of(inside, name) == errno.ENOSYS, name
    assert errno_of(inside, "clone", 0x1000_0000 | 17, 0, 0, 0, 0) == errno.EPERM  # CLONE_NEWUSER
    for family in (socket.AF_VSOCK, socket.AF_ALG, socket.AF_VSOCK | 1 << 32):
        assert errno_of(inside, "socket", int(family), 1, 0) == errno.EAFNOSUPPORT
    assert inside("unshare --user true").exit_code != 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the i386 ABI")
def test_a_foreign_abi_kills_the_process(sandbox):
    sandbox.write_file(
        "old.c", 'int main() { int r; asm volatile("int $0x80" : "=a"(r) : "a"(20)); return 0; }'
    )
    assert sandbox.run("gcc old.c && ./a.out").exit_code in (128 + 31, 128 + 11)


def test_only_its_own_loopback(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        script = f"""
import socket
own = socket.create_server(("localhost", 0))
socket.create_connection(own.getsockname())
print(socket.socket().connect_ex(("127.0.0.1", {on_host.getsockname()[1]})), *(n for _, n in socket.if_nameindex()))
"""
        assert sandbox.exec("python3 -", script).stdout == f"{errno.ECONNREFUSED} lo\n"


@pytest.mark.bubblewrap_only
def test_the_file_system(with_and_without_gate):
    sandbox = with_and_without_gate.sandbox(labels=RESULTS_ONLY)
    for path in (
        "/usr/x",
        "/etc/x",
        "/x",
        "/home/x",
        "/dev/x",
        "/run/agentfense/x",
        "/proc/sys/kernel/hostname",
    ):
        assert sandbox.run(f"echo x > {path}").exit_code == 1, path
    assert (
        output(sandbox, "cut -d: -f1 /etc/passwd; ls /home /var")
        == "root\nagent\n/home:\nagent\n\n/var:\ntmp\n"
    )
    assert sandbox.run(f"ls -d /etc/shadow /root /sys {with_and_without_gate.server.data}").stdout == ""


@pytest.mark.any_image
def test_tmp_and_home_are_private_and_last_as_long_as_the_sandbox(harness):
    first = harness.sandbox()
    output(first, "echo 1 > /tmp/a; echo 2 > ~/b; echo 3 > /dev/shm/c")
    assert output(harness.sandbox(on=first), "find /tmp ~ /dev/shm -type f") == ""
    assert output(first.stop().start(), "cat /tmp/a ~/b") == "1\n2\n"
    assert first.list_files() == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "git init -q . && git add . && git commit -qm one && git mv src lib && git status -s | cut -c1",
            "R\nR\n",
        ),
        ("python src/app.py", "hello\n"),
        ("python -m venv ~/v && ~/v/bin/pip --version | grep -c /home/agent/v/", "1\n"),
        (
            "sqlite3 db 'pragma journal_mode=wal; create table t(a); insert into t values(7); select * from t'",
            "wal\n7\n",
        ),
        ("sed -i s/hello/bye/ src/app.py && cat src/app.py", "print('bye')\n"),
        ("mv src lib && python -c \"import os; os.rename('lib', 'pkg')\" && ls pkg", "app.py\nmain.c\n"),
        ("gzip src/app.py && gunzip src/app.py.gz && ls src", "app.py\nmain.c\n"),
        ("make -s src/main && src/main", "built\n"),
        (
            "node -e \"require('fs').promises.writeFile('n', 'node').then(() => console.log(1))\" && cat n",
            "1\nnode",
        ),
        ("echo a b | awk '{print $2}'; whoami", "b\nagent\n"),
        (
            "tar cf /tmp/t . && tar xf /tmp/t && cp -a src/. . && diff <(cat app.py) src/app.py && echo same",
            "same\n",
        ),
        (
            "python -c 'import multiprocessing as m, pty; pty.openpty(); print(m.Pool(2).map(abs, [-1]))'",
            "[1]\n",
        ),
    ],
)
def test_ordinary_tools_work(harness, command, expected):
    files = {
        "src/app.py": "print('hello')\n",
        "src/main.c": '#include <stdio.h>\nint main() { puts("built"); }',
    }
    assert output(harness.sandbox(files, "development"), command) == expected


def test_git_works_in_a_repository_whose_folder_is_roots(harness):
    writer = harness.sandbox({"a": "1"})
    output(writer, "git init -q . && git add . && git commit -qm first")
    assert (
        output(harness.sandbox(preset="read-only", on=writer), "git log --format=%s; git status -s")
        == "first\n"
    )


def test_a_venv_in_the_workspace_needs_pips_certificate_bundle_to_be_writable(harness):
    sandbox = harness.sandbox({}, "development", [("**/certifi/cacert.pem", "write", 200)])
    assert "/workspace/.venv/" in output(sandbox, "python -m venv .venv && .venv/bin/pip --version")
