"""Drives a server through the published SDK, and through our own messages where that cannot reach."""

import grpc
import pytest
from agentfense import (
    PatternType,
    Permission,
    PermissionRule,
    RuntimeType,
    Sandbox,
    SandboxClient,
    get_preset,
)
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status

import agentfense_client as af
from agentfense_proto.error_wire import from_status
from agentfense_proto.methods import METHODS, call_kind, route

RESULTS_ONLY = {"agentfense.on-denial": "result"}


def sdk_rule(pattern, permission, priority=0, kind="glob"):
    return PermissionRule(pattern, Permission(permission), PatternType(kind), priority)


class Harness:
    def __init__(self, server):
        self.server = server
        self.client = SandboxClient(server.endpoint)
        self.channel = grpc.insecure_channel(server.endpoint)

    def codebase(self, files=None):
        codebase = self.client.create_codebase("test", "tester")
        for path, content in (files or {}).items():
            self.client.upload_file(
                codebase.id, path, content.encode() if isinstance(content, str) else content
            )
        return codebase

    def sandbox(self, files=None, preset="full-access", rules=(), *, on=None, **options):
        """A started sandbox on a new codebase of `files`, or on the codebase of the sandbox `on`."""
        codebase = on.codebase if on else self.codebase(files)
        permissions = [*(get_preset(preset) if preset else []), *(sdk_rule(*rule) for rule in rules)]
        if self.server.image:
            options = {"runtime": RuntimeType.DOCKER, "image": self.server.image, **options}
        info = self.client.create_sandbox(codebase.id, permissions, **options)
        return Sandbox(self.client, self.client.start_sandbox(info.id), codebase)

    def own_sandbox(self, files=None, preset="development", permissions=(), **options):
        """The same through our own client."""
        if self.server.image:
            options = {"runtime": "docker", "image": self.server.image, **options}
        return af.Sandbox.from_codebase(
            self.codebase(files).id, preset, permissions, endpoint=self.server.endpoint, **options
        )

    def method(self, name):
        method = METHODS[name]
        return getattr(self.channel, call_kind(method))(
            route(method),
            lambda message: message.SerializeToString(),
            GetMessageClass(method.output_type).FromString,
        )

    def request(self, name, **fields):
        return GetMessageClass(METHODS[name].input_type)(**fields)

    def call(self, name, /, **fields):
        return self.method(name)(self.request(name, **fields))

    def error(self, name, /, **fields):
        """The error that the call must raise, as its status details describe it."""
        with pytest.raises(grpc.RpcError) as caught:
            response = self.call(name, **fields)
            list(response) if METHODS[name].server_streaming else None
        return error_of(caught.value)

    def files(self, codebase_id):
        listed = self.call("ListFiles", codebase_id=codebase_id, recursive=True).files
        return {
            file.path: f"-> {file.symlink_target}"
            if file.symlink_target
            else self.client.download_file(codebase_id, file.path).decode()
            for file in listed
            if not file.is_dir
        }

    def kept(self, codebase_id):
        """Path and content of each kept version, newest first."""
        return [
            (
                version.path,
                b"".join(
                    chunk.data
                    for chunk in self.call(
                        "DownloadFile", codebase_id=codebase_id, kept_version_id=version.id
                    )
                )
                if version.has_content
                else None,
            )
            for version in self.call("ListKeptVersions", codebase_id=codebase_id).versions
        ]

    def clean_up(self):
        for sandbox in self.client.list_sandboxes():
            self.client.destroy_sandbox(sandbox.id)
        for codebase in self.client.list_codebases():
            self.client.delete_codebase(codebase.id)
        self.client.close()
        self.channel.close()


def error_of(rpc_error):
    return from_status(rpc_status.from_call(rpc_error))


def output(sandbox, command, **options):
    """The stdout of a command that must succeed."""
    return sandbox.run(command, raise_on_error=True, **options).stdout


def programs(sandbox, name="sleep"):
    """The arguments of each live process of that name in the sandbox."""
    lines = output(
        sandbox, "for p in /proc/[0-9]*; do tr '\\0' ' ' < $p/cmdline; echo; done 2>/dev/null; true"
    )
    return sorted(words[1] for words in map(str.split, lines.splitlines()) if words[:1] == [name])
