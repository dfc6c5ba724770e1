"""The commands that answer calls: `run` and `tool`."""

import shlex
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from bt_harness import ConfigurationError, Harness, InputError, Library, Model, Spec
from bt_harness.models import DEFAULT_MODEL
from bt_harness.protocol import ProcessTool, create_bt_harness_tool, serve_stdio
from bt_harness.protocol.duplex import Duplex
from bt_harness.protocol.frames import pack_answer
from bt_harness.spec import Type, load_spec
from bt_harness.spec.types import IMAGE
from meta_harness.cli import FAILED
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.options import (
    LogOption,
    ProposerModelOption,
    RecordedAgentOptions,
    SeedOption,
    SpecArgument,
    TaskOption,
)
from meta_harness.datasets.cells import parse_cell
from meta_harness.loading import load_function


def run(
    spec: SpecArgument,
    inputs: Annotated[
        list[str] | None,
        Option("--input", "-i", metavar="NAME=VALUE", help="An input. Lists and dicts are JSON. Repeatable."),
    ] = None,
    trace: Annotated[bool, Option("--trace", help="Show on stderr what each node did.")] = False,
    log: LogOption = None,
    *,
    agent: RecordedAgentOptions,
) -> int:
    with redirect_stdout(sys.stderr), _harness(spec, agent, log) as harness:
        result = harness.run(_typed_inputs(inputs or [], harness.spec), trace=trace)
    if trace:
        print(result.trace, file=sys.stderr)
    frame = pack_answer(None, harness.spec.entry.name, result.outcome, result.outputs, result.error)
    print(frame.line.decode())
    return 0 if frame.unpack()["status"] == "success" else FAILED


def _harness(spec: Path, agent: RecordedAgentOptions, log: Path | None) -> Harness:
    library = agent.library
    check_destinations({"--log": log, "--record": agent.record}, [spec, agent.replay])
    return Harness(spec, library, agent.model, log=log)


def _typed_inputs(pairs: list[str], spec: Spec) -> dict[str, Any]:
    types = {symbol.name: symbol.type for symbol in spec.entry.inputs}
    inputs: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--input takes NAME=VALUE, and {pair!r} has no '='")
        if name in inputs:
            raise InputError(f"input '{name}' is given twice")
        if name in types:
            inputs[name] = _with_files(parse_cell(text, types[name], f"input '{name}'"), types[name])
        else:
            inputs[name] = text  # The harness refuses it, and names those that it has.
    return inputs


def _with_files(value: Any, declared: Type) -> Any:
    """On the user's own command line, an image may be named by its path."""
    if declared.item and isinstance(value, list):
        return [_with_files(item, declared.item) for item in value]
    if declared == IMAGE and isinstance(value, str) and not value.startswith("data:"):
        return Path(value).expanduser()
    return value


def tool(
    spec: Annotated[
        Path | None, Argument(metavar="SPEC", help="The spec to serve; with --meta, the one to start from.")
    ] = None,
    ticks: Annotated[
        Literal["auto", "manual"], Option(help="With manual, a call advances only on a TICK.")
    ] = "auto",
    carry: Annotated[bool, Option("--carry", help="Copy a call's content into its result.")] = False,
    events: Annotated[bool, Option("--events", help="Send progress as EVENT frames.")] = False,
    log: LogOption = None,
    *,
    agent: RecordedAgentOptions,
    meta: Annotated[bool, Option("--meta", help="Serve the optimizer. The options below are its.")] = False,
    evaluator: Annotated[
        str | None,
        Option(
            metavar="SPEC.bt|FILE.py:FUNCTION|COMMAND", help="What scores candidates. Default: the heuristic."
        ),
    ] = None,
    task: TaskOption = None,
    proposer_model: ProposerModelOption = None,
    proposals: Annotated[int, Option(min=1, metavar="N", help="Candidates in a round.")] = 8,
    max_improvements: Annotated[int, Option(min=1, metavar="N", help="Rounds at most.")] = 3,
    seed: SeedOption = 0,
) -> int:
    if meta and (carry or log):
        raise ConfigurationError(f"{'--carry' if carry else '--log'} is for serving a spec, not for --meta")
    if not meta and (spec is None or evaluator or task or proposer_model):
        raise ConfigurationError("name a spec to serve, or add --meta to serve the optimizer")

    def make_tool() -> Duplex:
        if spec and not meta:
            harness = opened.enter_context(_harness(spec, agent, log))
            return create_bt_harness_tool(harness, ticks=ticks, carry=carry, events=events)
        from meta_harness import create_meta_bt_harness_tool

        leaves, agent_model = agent.library, agent.model
        proposer = agent.new_model(proposer_model) or agent_model
        if proposer is None and agent.flags():
            proposer = agent.new_model(DEFAULT_MODEL)
        return create_meta_bt_harness_tool(
            # A name, unlike a Model, falls back on the offline proposers when it has no key and no server.
            model=proposer or DEFAULT_MODEL,
            task=task,
            base_spec=load_spec(spec) if spec else None,
            evaluator=evaluator and _open_evaluator(evaluator, leaves, agent_model, opened),
            proposals=proposals,
            max_improvements=max_improvements,
            library=leaves,
            ticks=ticks,
            seed=seed,
            events=events,
        )

    with ExitStack() as opened:
        return serve_stdio(make_tool)


def _open_evaluator(named: str, library: Library, model: Model | None, opened: ExitStack) -> Any:
    try:
        words = [named] if Path(named).is_file() else shlex.split(named)
    except ValueError as error:
        raise ConfigurationError(f"--evaluator {named}: {error}") from None
    if len(words) == 1 and (named.endswith(".py") or ":" in named):
        return load_function(named)
    duplex: Duplex
    if len(words) == 1 and named.endswith(".bt"):
        duplex = create_bt_harness_tool(Path(named), library, model=model)
    else:
        duplex = ProcessTool(words)
    opened.callback(duplex.abort)
    return duplex
