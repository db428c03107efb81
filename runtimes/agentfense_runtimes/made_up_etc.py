"""The sandbox's /etc: enough for ordinary tools, and nothing about the host's users or network."""

import os
import re
import shutil
import ssl
from pathlib import Path

from agentfense_runtimes import layout

ADDED_PROGRAMS = "agentfense/bin"

# Public tables and defaults that come with packages.
_COPIED = (
    "ld.so.cache",
    "protocols",
    "services",
    "mime.types",
    "os-release",
    "debian_version",
    "java-*/security/java.security",
    "java-*/security/policy/*/*.policy",
    "java-*/jvm-*.cfg",
    "java-*/logging.properties",
    "fonts/fonts.conf",
)
# A file of certificates may hold a key too.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\r?\n?")


def accounts_and_git(uid: int) -> dict[str, str]:
    """What a container's /etc needs too."""
    return {
        "passwd": f"{layout.USER}:x:{uid}:{uid}::{layout.HOME}:/bin/sh\n",
        "group": f"{layout.USER}:x:{uid}:\n",
        "hosts": f"127.0.0.1 localhost {layout.HOSTNAME}\n::1 localhost\n",
        # git refuses a repository whose folder is root's, and a commit by nobody.
        "gitconfig": "[safe]\ndirectory = *\n"
        f"[user]\nname = {layout.USER}\nemail = {layout.USER}@{layout.HOSTNAME}.invalid\n",
    }


def build_etc(etc: Path, uid: int) -> None:
    files = accounts_and_git(uid) | {
        "hostname": f"{layout.HOSTNAME}\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "resolv.conf": "",
    }
    files["passwd"] = "root:x:0:0::/:/usr/sbin/nologin\n" + files["passwd"]
    files["group"] = "root:x:0:\n" + files["group"]
    for folder in ("alternatives", ADDED_PROGRAMS):
        (etc / folder).mkdir(parents=True)
    for name, text in files.items():
        (etc / name).write_text(text)
    for pattern in _COPIED:
        for source in Path("/etc").glob(pattern):
            if source.is_file() and source.stat().st_mode & 0o004:
                copy = etc / source.relative_to("/etc")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
    if trusted := ssl.get_default_verify_paths().cafile:  # What the server trusts, so SSL_CERT_FILE counts.
        bundle = etc / layout.CA_BUNDLE.removeprefix("/etc/")
        bundle.parent.mkdir(parents=True)
        bundle.write_bytes(b"".join(_CERTIFICATE.findall(Path(trusted).read_bytes())))
    (etc / "mtab").symlink_to("/proc/self/mounts")
    (etc / "localtime").symlink_to("/usr/share/zoneinfo/UTC")
    if python := shutil.which("python3", path=os.pathsep.join(["/usr/local/bin", "/usr/bin"])):
        # Through a symlink, Python would take this folder for its home, and write it into each venv.
        (etc / ADDED_PROGRAMS / "python").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
        (etc / ADDED_PROGRAMS / "python").chmod(0o755)
