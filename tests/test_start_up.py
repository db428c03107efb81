import os
import socket
import sqlite3
import subprocess
import sys

import pytest

from tests.server_process import SERVER


@pytest.fixture
def refusal(tmp_path):
    """What the server says as it refuses to start."""

    def start(*flags, config="", prefix=(), program=(SERVER,)):
        (tmp_path / "config.yaml").write_text(config)
        defaults = [
            "--grpc-addr",
            "127.0.0.1:0",
            "--http-addr",
            "127.0.0.1:0",
            "--data-dir",
            tmp_path / "data",
            "--config",
            tmp_path / "config.yaml",
        ]
        ended = subprocess.run(
            [*prefix, *program, *defaults, *flags], capture_output=True, text=True, timeout=60
        )
        assert ended.returncode == 1
        assert "Traceback" not in ended.stderr
        return ended.stderr

    return start


def after_mounting(script):
    """A prefix that runs the server in a mount namespace of its own."""
    return ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]


def test_without_bubblewrap(refusal):
    assert "apt-get install bubblewrap" in refusal(config="runtime: {bwrap_path: /nowhere/bwrap}")


def test_with_a_bubblewrap_that_fails(refusal):
    assert "bubblewrap could not make a sandbox" in refusal(config="runtime: {bwrap_path: /bin/false}")


def test_without_root(refusal):
    script = "import os, agentfense_server.main as m, encodings.idna; os.seteuid(65534); m.main()"
    assert "sudo" in refusal("--config", os.devnull, program=[sys.executable, "-c", script])


def test_without_a_cgroup(refusal):
    message = refusal(prefix=after_mounting("umount --lazy /sys/fs/cgroup"))
    assert "no usable cgroup" in message and "Delegate=yes" in message


def test_where_overlayfs_cannot_work(refusal, tmp_path):
    for name in ("lower", "upper", "work", "data"):
        (tmp_path / name).mkdir()
    mount = f"cd {tmp_path} && mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work data"
    assert "overlayfs cannot be mounted" in refusal(prefix=after_mounting(mount))


def test_without_a_capability_that_confinement_needs(refusal):
    assert "could not be confined" in refusal(prefix=["setpriv", "--bounding-set", "-setuid"])


@pytest.mark.parametrize("flag", ["--grpc-addr", "--http-addr"])
def test_a_port_in_use(refusal, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in refusal(flag, f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_second_server_on_one_data_folder(refusal, server):
    assert "Another server" in refusal("--data-dir", server.data)


def test_a_folder_with_other_files_is_left_alone(refusal, tmp_path):
    (tmp_path / "data/etc").mkdir(parents=True)
    assert "not the server's" in refusal()
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["etc"]


def test_a_newer_format_is_refused(refusal, own_server):
    server = own_server()
    server.stop()
    database = sqlite3.connect(server.data / "agentfense.db")
    database.execute("PRAGMA user_version=99")
    database.close()
    before = (server.data / "agentfense.db").read_bytes()
    assert "format 99" in refusal()
    assert (server.data / "agentfense.db").read_bytes() == before


def test_a_uid_of_the_host_is_refused(refusal):
    assert "'daemon'" in refusal(config="runtime: {uid: 1}")


def test_a_folder_that_another_user_made_in_a_shared_place_is_refused(refusal, tmp_path):
    (tmp_path / "shared/theirs").mkdir(parents=True)
    (tmp_path / "shared").chmod(0o1777)
    os.chown(tmp_path / "shared/theirs", 1234, 1234)
    assert "another user" in refusal(config=f"storage: {{mount_path: {tmp_path}/shared/theirs/mounts}}")


def doctor(tmp_path, *prefix, **variables):
    environment = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/none", **variables}
    command = [*prefix, SERVER, "doctor", "--data-dir", tmp_path / "data"]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.cgroup_v2
def test_doctor_on_a_sound_host(tmp_path):
    ended = doctor(tmp_path)
    assert (ended.returncode, os.listdir(tmp_path)) == (0, [])
    assert "ok     a trial sandbox" in ended.stdout and "note   Docker" in ended.stdout


def test_doctor_gives_the_fix_for_every_fault_at_once(tmp_path):
    broken = {"AGENTFENSE_RUNTIME_BWRAP_PATH": "/nowhere", "AGENTFENSE_RUNTIME_TYPE": "docker"}
    ended = doctor(tmp_path, *after_mounting("umount --lazy /sys/fs/cgroup"), **broken)
    assert (ended.returncode, ended.stdout.count("FAULT"), ended.stdout.count("Suggested fix")) == (1, 3, 3)
