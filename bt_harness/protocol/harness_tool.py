"""A harness as a tool: each call is one run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.harness import Harness
from bt_harness.protocol.call import Answer, Call
from bt_harness.protocol.tool import TickMode, Tool
from bt_harness.spec.messages import shorten, suggest

if TYPE_CHECKING:
    from bt_harness.library import Library
    from bt_harness.models import Model
    from bt_harness.spec import Spec


def create_bt_harness_tool(
    spec: str | Path | Spec | Harness,
    library: Library | None = None,
    *,
    model: str | Model | None = None,
    resources: Sequence[object] = (),
    ticks: TickMode = "auto",
    carry: bool = False,
    events: bool = False,
) -> Tool:
    """Serve a spec as a tool: each TOOL_CALL is one run, and its TOOL_RESULT holds the outputs.

    Calls run concurrently, with synchronous leaves on threads. The tool's life is one session of its
    resources.

    Args:
        spec: A spec's text, its `Path` or a `Spec`; or a ready `Harness`, which is left open when the tool
            closes.
        library: The leaves that the spec may call. By default, the built-in ones.
        model: The model of the spec's leaves: a `Model`, or its name.
        resources: Objects that leaves get through `Res[T]`, shared by all calls.
        ticks: `"auto"` runs each call to its end. With `"manual"`, a call advances one tick for each TICK
            frame.
        carry: Whether a result also holds the content that came in, for later stages.
        events: Whether every call sends EVENT frames, and not only those that ask for them.

    Returns:
        The open tool. Close it, or use it in a `with` block.

    Raises:
        SpecError: The spec is not valid with this library.
        ConfigurationError: `ticks` is unknown, or a `Harness` came with a `library` or a `model`.
    """
    with ExitStack() as opened:
        if not isinstance(spec, Harness):
            session = opened.enter_context(Harness(spec, library, model, resources=resources)).session()
        elif library is None and model is None:
            session = spec.session(resources)
        else:
            raise ConfigurationError("a Harness already has its library and model; give them to it instead")
        opened.enter_context(session)
        closing = ExitStack()
        tool = Tool(
            partial(_run, session, carry),
            name=session.spec.entry.name,
            ticks=ticks,
            carry=carry,
            events=events,
            on_close=closing.close,
        )
        closing.enter_context(opened.pop_all())
        return tool


async def _run(harness: Harness, carry: bool, call: Call) -> Answer:
    inputs = call.content
    declared = harness.spec.entry.inputs
    if call.from_upstream:
        inputs = {s.name: inputs[s.name] for s in declared if s.name in inputs}
        if missing := [s.name for s in declared if s.default is None and s.name not in inputs]:
            raise InputError(_not_sent(missing, call))
    elif carry and (unknown := inputs.keys() - {s.name for s in declared}):
        raise InputError(_not_taken(min(unknown), [s.name for s in declared]))
    run = harness.prepare(inputs, on_event=call.emit if call.wants_events else None, offload=True)
    call.so_far = lambda: run.outputs
    result = await run.drive(pace=call.pace)
    return Answer(result.outcome, result.outputs, result.error)


def _not_sent(missing: Sequence[str], call: Call) -> str:
    return (
        f"missing input {', '.join(map(repr, missing))}; the stage before sent "
        f"{shorten(', '.join(call.content), 200) or 'nothing'}. A stage passes on what it was given "
        "only with --carry, or carry=True"
    )


def _not_taken(name: str, declared: Sequence[str]) -> str:
    # Carrying it unasked would let a misspelled optional input pass unseen.
    otherwise = "if it is for a later stage, list it among this tree's inputs too, and it is carried there"
    return f"unknown input '{shorten(name)}'; {suggest(name, declared, otherwise)}"
