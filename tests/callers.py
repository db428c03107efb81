"""Tokens, and whether a caller gets in."""

import os
import subprocess

import agentfense_client as af
from tests.server_process import SERVER


def tokens(server, *arguments):
    return subprocess.run(
        [SERVER, "token", *arguments, "--data-dir", server.data], capture_output=True, text=True, check=True
    ).stdout.strip()


def new_token(server, tenant, *more):
    return tokens(server, "create", "--tenant", tenant, *more)


def gets_in(endpoint, credentials=False):
    with af.SandboxClient(endpoint, credentials, retry=af.RetryPolicy(attempts=1)) as client:
        try:
            client.list_codebases()
        except af.AccessDeniedError:
            return False
    return True


def http_status(url, *options):
    command = ["curl", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", *options, url]
    return int(subprocess.run(command, capture_output=True).stdout)
