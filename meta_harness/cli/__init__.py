"""The `bth` command. Only the module of the command that was asked for is imported.

A command is a typer-style function that returns its exit code, or None for 0. It prints data to stdout and
progress to stderr, raises `HarnessError` for bad input, and takes its shared options from `options.py`.
"""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from pkgutil import resolve_name
from typing import Any

COMMANDS = {
    "demo": ("meta_harness.cli.demo:demo", "Replay a real search, offline, in seconds."),
    "check": ("meta_harness.cli.specs:check", "Find what is wrong with specs, without running them."),
    "fmt": ("meta_harness.cli.specs:fmt", "Rewrite specs in the canonical layout."),
    "show": ("meta_harness.cli.specs:show", "Draw a spec as a tree."),
    "run": ("meta_harness.cli.calls:run", "Run a spec once, and print its TOOL_RESULT."),
    "tool": ("meta_harness.cli.calls:tool", "Serve a spec, or the optimizer, as frames on stdio."),
    "score": ("meta_harness.cli.score:score", "Score specs, and hold them to a bar."),
    "optimize": ("meta_harness.cli.optimize:optimize", "Search for a better spec."),
    "distill": ("meta_harness.cli.distill:distill", "Put a certified classifier in front of an agent."),
    "report": ("meta_harness.cli.report:report", "Write a run as one HTML page."),
    "council": ("meta_harness.cli.council:council", "Have five personas debate a question."),
    "import": ("meta_harness.cli.btcpp:import_tree", "Turn BehaviorTree.CPP v4 XML into a spec."),
    "export": ("meta_harness.cli.btcpp:export_tree", "Turn a spec into BehaviorTree.CPP v4 XML."),
    "plugins": ("meta_harness.cli.plugins:plugins", "List the plugins that can be turned on."),
    "mcp": ("meta_harness.cli.mcp:mcp", "Serve specs, and the optimizer, as MCP tools on stdio."),
    "serve": ("meta_harness.cli.serve:serve", "Serve harnesses and searches to a team, over HTTP."),
    "audit": ("meta_harness.cli.audit:audit", "Evaluate another node's result again, and give the verdict."),
}

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
BROKEN_PIPE = 141
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # At Python's 700, reading a spec spends a tenth of its time on them.


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        # Start-up makes no garbage, and searching for some takes a fifth of a short command's time.
        gc.disable()
    import typer

    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if words == ["--version"]:
        from importlib.metadata import version

        print("bth", version("meta-bt-harness"))
        return 0
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # What is piped or saved is UTF-8, whatever the locale: a spec in another encoding cannot be read.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    app = typer.Typer(
        help="Write an agent as a behavior-tree spec, then search for a better one.",
        callback=lambda: None,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    try:
        if words[0] in COMMANDS:
            target, summary = COMMANDS[words[0]]
            command = _for_typer(resolve_name(target))
            app.command(words[0], short_help=summary, help=command.__doc__ or summary)(command)
        else:
            # The commands are only to be listed, in the help or in an error.
            for name, (_, summary) in COMMANDS.items():
                app.command(name, short_help=summary, help=summary)(lambda: None)
        app(words, prog_name="bth")
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("BTH_DEBUG"):
            raise
        return complain(error)
    except SystemExit as end:
        if isinstance(end.code, str):
            raise
        return end.code or 0
    return 0


def _for_typer(command: Callable[..., int | None]) -> Callable[..., None]:
    """Spreads each group of options into its fields, and exits with the code that the command returns."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread: list[inspect.Parameter] = []
    for name, parameter in own.items():
        spread += members[name].values() if name in groups else [parameter]

    def run(**options: Any) -> None:
        if not gc.isenabled():
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            gc.enable()
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(field) for field in members[name]})
        try:
            code = command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = BROKEN_PIPE
        sys.exit(code)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])
    run.__signature__, run.__doc__ = signature, command.__doc__  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spread}
    return run


def reworded(message: str) -> str:
    """Advice for Python, as advice for the command line."""
    message = message.replace("pass model=…", "pass --model NAME")
    return message.replace("add it to the library,", "add it to a library and pass --library FILE.py,")


def complain(error: Exception) -> int:
    """Print an error, and return the exit code that it calls for."""
    from bt_harness.errors import ConfigurationError, HarnessError, InputError

    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, HarnessError | OSError):
        message = reworded(str(error))
    elif isinstance(error, MemoryError):
        message = "bth ran out of memory"
    else:
        message = f"bth did not expect {error!r:.500}; BTH_DEBUG=1 shows where it came from"
    print(message, file=sys.stderr)
    return BAD_INPUT if isinstance(error, ConfigurationError | InputError | OSError) else FAILED
