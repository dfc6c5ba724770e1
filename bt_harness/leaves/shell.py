"""A leaf that runs allowed programs. No library has it unless its user adds it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bt_harness.errors import ConfigurationError, ToolError
from bt_harness.runtime import Registry

if TYPE_CHECKING:
    import trio

# All that a program inherits. The rest of the environment holds keys.
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TZ")


def add_shell(
    library: Registry,
    *,
    allow: Sequence[str],
    directory: str | Path,
    seconds: float = 30,
    max_output: int = 64_000,
    env: Mapping[str, str] | None = None,
    confine: bool = True,
    name: str = "shell",
) -> None:
    """Add the action `shell(command)`, which runs the programs that you allow, with no shell.

    It is not a sandbox: an allowed program can do whatever its arguments tell it to.

    Args:
        library: The library to add it to.
        allow: The words that a command may start with, such as `["ls", "git status"]`.
        directory: The folder that programs run in.
        seconds: After this time a program and its process group are killed, with the error `time_limit`.
        max_output: How many bytes are kept of stdout, and of stderr.
        env: Variables for the program. Of your own it gets only `PATH`, `HOME`, `LANG`, `LC_ALL`, `TMPDIR`
            and `TZ`.
        confine: Whether to refuse an argument that leads out of `directory` when it is read as a path.
        name: The leaf's name in specs.

    Raises:
        ConfigurationError: An allowed program is not installed, `directory` is no folder, a limit is not
            positive, or the system is not POSIX.
    """
    if os.name != "posix":
        raise ConfigurationError("the shell leaf needs process groups, which only POSIX systems have")
    if isinstance(allow, str) or not allow:
        raise ConfigurationError('allow is a list of commands, such as ["ls", "git status"]')
    if not Path(directory).is_dir():
        raise ConfigurationError(f"{directory} is not a directory")
    if not (seconds > 0 and max_output > 0):
        raise ConfigurationError("seconds and max_output must be positive")
    environment = {key: os.environ[key] for key in _INHERITED if key in os.environ} | dict(env or {})
    programs = dict(_rule(entry, environment.get("PATH")) for entry in allow)
    runner = _Runner(programs, Path(directory).resolve(), environment, seconds, max_output, confine)

    async def shell(command: list[str]) -> dict[str, Any]:
        return await runner.run(command)

    shell.__doc__ = (
        "Run a program with its arguments, with no shell, and give exit_code, stdout, stderr and truncated. "
        f"The command must start with one of: {', '.join(allow)}."
    )
    library.action(shell, name=name, loop="trio")


def _rule(entry: str, search_path: str | None) -> tuple[tuple[str, ...], str]:
    """The program is found now, so that a file which appears later cannot stand in for it."""
    try:
        words = shlex.split(entry)
    except ValueError as error:
        raise ConfigurationError(f"cannot read the allowed command {entry!r}: {error}") from None
    program = shutil.which(words[0], path=search_path) if words else None
    if program is None:
        raise ConfigurationError(f"the allowed command {entry!r} names no program that is installed")
    return tuple(words), os.path.abspath(program)


@dataclass(frozen=True)
class _Runner:
    programs: dict[tuple[str, ...], str]
    directory: Path
    environment: dict[str, str]
    seconds: float
    max_output: int
    confine: bool

    async def run(self, command: list[str]) -> dict[str, Any]:
        import trio

        process = await trio.lowlevel.open_process(
            [self._permitted(command), *command[1:]],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdout
        assert process.stderr
        out, err = bytearray(), bytearray()
        try:
            with trio.move_on_after(self.seconds) as limit:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._drain, process.stdout, out)
                    nursery.start_soon(self._drain, process.stderr, err)
                    await process.wait()
                    # What it left running would keep the pipes open.
                    _kill_group(process)
        finally:
            with trio.CancelScope(shield=True):
                if process.returncode is None:
                    _kill_group(process)
                    await process.wait()
                await process.stdout.aclose()
                await process.stderr.aclose()
        if limit.cancelled_caught:
            raise ToolError(f"{command[0]} was stopped after {self.seconds:g} s", code="time_limit")
        return {
            "exit_code": process.returncode,
            "stdout": out[: self.max_output].decode(errors="replace"),
            "stderr": err[: self.max_output].decode(errors="replace"),
            "truncated": max(len(out), len(err)) > self.max_output,
        }

    def _permitted(self, command: list[str]) -> str:
        rules = [words for words in self.programs if tuple(command[: len(words)]) == words]
        if not rules:
            allowed = ", ".join(map(shlex.join, self.programs))
            raise ToolError(
                f"{command!r:.200} is not allowed; start with one of: {allowed}", code="not_allowed"
            )
        rule = max(rules, key=len)
        for argument in command[len(rule) :]:
            if "\0" in argument:
                raise ToolError("an argument holds a NUL character", code="not_allowed")
            if self.confine and not all(map(self._is_inside, _paths_in(argument))):
                raise ToolError(f"{argument!r:.200} leads out of the working directory", code="not_allowed")
        return self.programs[rule]

    def _is_inside(self, path: str) -> bool:
        return Path(os.path.realpath(self.directory / path)).is_relative_to(self.directory)

    async def _drain(self, stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
        """Reads on past the limit, so that the program can end and its exit code is real."""
        async for data in stream:
            if len(kept) <= self.max_output:
                kept += data


def _paths_in(argument: str) -> set[str]:
    """An argument may be a path, or hold one as in `--out=PATH` and `-oPATH`."""
    paths = {argument, argument.partition("=")[2]}
    if options := re.match(r"-[A-Za-z0-9]{1,32}", argument):
        paths |= {argument[start:] for start in range(2, options.end() + 1)}
    return paths


def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
