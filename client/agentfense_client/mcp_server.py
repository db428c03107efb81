"""One isolated sandbox as the tools of an MCP server. None of them changes its rules, grants or applies anything."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field, ValidationError

from agentfense_client import __version__
from agentfense_client.async_sandbox import AsyncSandbox
from agentfense_client.patch_text import paths_worth_reviewing, without_binary_data
from agentfense_proto import errors

MAX_CHARACTERS = 30_000
MAX_FILE_BYTES = 32 << 20
_FOR_THE_MODEL = {
    errors.GrantRequiredError: "Only the user can grant this. Tell them what you need, or find another way.",
    errors.NetworkTargetDeniedError: "That host is closed to you. Use another, or tell the user that you need it.",
    errors.PermissionDeniedError: "The user's rules forbid this. Use another path, such as one in /tmp.",
    errors.CommandTimeoutError: "Pass a larger timeout, or start it in the background with '&' and its output in a file.",
    errors.OutputLimitError: "Send the output to a file, and read a part of that.",
    errors.FileNotFoundError: "Paths are relative to /workspace. list_files shows what is there.",
}
_Path = Annotated[str, Field(description="Relative to /workspace, or in /tmp or ~")]


class Tools:
    def __init__(self, sandbox: AsyncSandbox, folder: Path | None) -> None:
        self._sandbox, self._folder = sandbox, folder
        self._editing = asyncio.Lock()

    async def run_command(
        self,
        command: str,
        timeout: Annotated[float, Field(gt=0, description="In seconds")] = 120,
        workdir: str = "",
    ) -> str:
        """Run a shell command in /workspace. Files and background processes last; variables and `cd` do not."""
        result = await self._sandbox.run(command, timeout, workdir=workdir)
        refused = [f"refused: {each.operation} {each.path}: {each.reason}" for each in result.denials[-5:]]
        return "\n".join([f"exit code {result.exit_code}", *_streams(result.stdout, result.stderr), *refused])

    async def read_file(
        self,
        path: _Path,
        first_line: Annotated[int, Field(ge=1)] = 1,
        line_count: Annotated[int, Field(ge=1)] = 2000,
    ) -> str:
        """Read a text file, or some of its lines."""
        lines = (await self._text(path)).split("\n")
        wanted = "\n".join(lines[first_line - 1 :][:line_count])
        shown = (
            wanted
            if len(wanted) <= MAX_CHARACTERS
            else wanted[:MAX_CHARACTERS].rpartition("\n")[0] or _cut(wanted.partition("\n")[0])
        )
        following = first_line + wanted[: len(shown)].count("\n") + 1
        if any(lines[following - 1 :]):
            return f"{shown}\n[... cut: go on with first_line={following}, of {len(lines) - (not lines[-1])} lines ...]"
        return shown

    async def write_file(self, path: _Path, content: str) -> str:
        """Create or replace a file, with the folders that it needs."""
        async with self._editing:
            await self._sandbox.write_file(path, content)
        return f"Wrote {path}"

    async def edit_file(self, path: _Path, old_text: str, new_text: str, replace_all: bool = False) -> str:
        """Replace old_text in a file. It must stand there exactly once, unless replace_all is set."""
        async with self._editing:
            text = await self._text(path)
            if "\r" not in old_text + new_text and 0 < text.count("\n") == text.count("\r\n"):
                old_text, new_text = (each.replace("\n", "\r\n") for each in (old_text, new_text))
            count = text.count(old_text) if old_text else 0
            if not count or (count > 1 and not replace_all):
                hint = (
                    "Include more of what is around it, or set replace_all."
                    if count
                    else "Read the file, and copy it exactly."
                )
                raise errors.InvalidConfigurationError(f"old_text stands {count} times in {path}", hint=hint)
            await self._sandbox.write_file(path, text.replace(old_text, new_text))
        return f"Replaced {count} in {path}"

    async def list_files(self, path: _Path = "", recursive: bool = False) -> str:
        """List a folder. The names of folders end in a slash."""
        files = await self._sandbox.client.list_sandbox_files(self._sandbox.id, path, recursive)
        return _cut("\n".join(each.path + "/" * each.is_dir for each in files)) or "It is empty."

    async def diff(self, paths: list[str] | None = None) -> str:
        """Show what you have changed in the workspace, as the user will review it."""
        if not paths and self._folder:
            paths = paths_worth_reviewing(await self._sandbox.changes(), self._folder)
        return _cut(without_binary_data(await self._sandbox.diff(paths))) or "Nothing has changed."

    async def _text(self, path: str) -> str:
        hint = "Use run_command, with a tool such as head, grep or od."
        try:
            content = await self._sandbox.client.read_sandbox_file(
                self._sandbox.id, path, max_bytes=MAX_FILE_BYTES
            )
            return content.decode()
        except errors.ResourceLimitExceededError as error:
            error.hint = hint
            raise
        except UnicodeDecodeError:
            raise errors.InvalidPathError(f"{path} is not UTF-8 text", hint=hint, file_path=path) from None


def mcp_server(sandbox: AsyncSandbox, folder: Path | None) -> MCPServer:
    instructions = (
        f"You work in the sandbox {sandbox.id}, on a copy of the user's folder at /workspace. Nothing that you do "
        f"reaches their folder until they run `agentfense diff {sandbox.id}` and `agentfense apply {sandbox.id}`."
    )
    server, tools = (
        _Server("agentfense", instructions=instructions, version=__version__),
        Tools(sandbox, folder),
    )
    reading: tuple[Callable[..., Awaitable[str]], ...] = (tools.read_file, tools.list_files, tools.diff)
    changing: tuple[Callable[..., Awaitable[str]], ...] = (
        tools.run_command,
        tools.write_file,
        tools.edit_file,
    )
    for tool in changing + reading:
        server.add_tool(
            tool,
            annotations=ToolAnnotations(read_only_hint=tool in reading),
            structured_output=False,
        )
    return server


class _Server(MCPServer):
    async def call_tool(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().call_tool(*arguments, **options)
        except ToolError as failure:
            cause = failure.__cause__
            if isinstance(cause, errors.SandboxError):
                return _tool_error(cause)
            if isinstance(failure, UnexpectedToolError):
                raise
            faults = cause.errors() if isinstance(cause, ValidationError) else ()
            message = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in faults) or str(failure)
            return _tool_error(
                errors.InvalidConfigurationError(message, hint="Follow the tool's input schema.")
            )


def _tool_error(error: errors.SandboxError) -> CallToolResult:
    hint = next((text for kind, text in _FOR_THE_MODEL.items() if isinstance(error, kind)), error.hint)
    facts = {"code": error.code, "retryable": error.retryable, "message": _cut(error.message), "hint": hint}
    facts |= {"details": error.details} if error.details else {}
    if result := error.result:
        facts |= {"exit_code": result.exit_code, "output": "\n".join(_streams(result.stdout, result.stderr))}
    text = json.dumps(facts, ensure_ascii=False, indent=1)
    return CallToolResult(
        content=[TextContent(type="text", text=text)], structured_content=facts, is_error=True
    )


def _streams(stdout: str, stderr: str) -> list[str]:
    both = {"stdout": stdout, "stderr": stderr}
    room = MAX_CHARACTERS - min(*map(len, both.values()), MAX_CHARACTERS // 2)
    return [f"{name}:\n{_cut(text, room)}" for name, text in both.items() if text]


def _cut(text: str, room: int = MAX_CHARACTERS) -> str:
    if len(text) <= room:
        return text
    return (
        f"{text[: room // 2]}\n[... {len(text) - room // 2 * 2} characters cut ...]\n{text[-(room // 2) :]}"
    )
