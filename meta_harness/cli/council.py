"""`bth council`: a POLARIS debate, with a stage meter on stderr and the recommendation on stdout."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bt_harness import Harness, InputError, polaris
from bt_harness.models import DEFAULT_MODEL
from bt_harness.polaris import Debate, Memory, Vote
from bt_harness.polaris.agents import MAX_AGENTS
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.model_options import ModelOptions
from meta_harness.cli.options import JsonOption, LibraryOptions, finite

Event = dict[str, Any]


def _file(name: str, meaning: str) -> Any:
    return Option(name, metavar="FILE", help=meaning, dir_okay=False)


def council(
    question: Annotated[
        str | None, Argument(metavar="QUESTION", help="What to debate.", show_default=False)
    ] = None,
    personas: Annotated[
        list[str] | None,
        Option(
            "--persona",
            metavar="TEXT",
            help="'Name: what it stands for', or a stock role. Repeat it for each member of the council.",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option("--model", metavar="NAME", help="Repeat it to share the personas out among several models."),
    ] = None,
    rounds: Annotated[int, Option(min=1, max=100, help="The most rounds.")] = 3,
    tokens: Annotated[int, Option(min=1, help="The budget, which is never passed.")] = 100_000,
    max_tokens: Annotated[int | None, Option(min=1, help="The limit of each reply.")] = None,
    timeout: Annotated[float, Option(callback=finite, help="Seconds for each agent.")] = 120,
    session: Annotated[Path | None, _file("--session", "Remember earlier questions here.")] = None,
    save: Annotated[Path | None, _file("--save", "Keep every message of the debate.")] = None,
    replay: Annotated[Path | None, _file("--replay", "Show a saved debate again, with no model.")] = None,
    against: Annotated[Path | None, _file("--against", "Print the diff from a saved debate.")] = None,
    as_json: JsonOption = False,
    *,
    extensions: LibraryOptions,
    options: ModelOptions,
) -> None:
    """Personas debate a question. A gate delivers their recommendation, or sends them back to work."""
    if (question is None) == (replay is None) or (against and as_json):
        raise InputError("give either a question or --replay FILE, and at most one of --json and --against")
    earlier = polaris.load(Debate, against) if against else None
    if replay:
        with _stage_meter() as show:
            debate = polaris.replay(replay, show)
        _print(debate, earlier, as_json)
        return
    agents = polaris.ensemble(personas or [])
    if len(agents) > MAX_AGENTS:
        raise InputError(f"a council has at most {MAX_AGENTS} personas, not {len(agents)}")
    memory = polaris.load(Memory, session) if session and session.exists() else Memory()
    library = extensions.library
    if "convene" not in library.leaves:
        library.use("polaris")
    check_destinations({"--save": save, "--session": session}, [against])
    first, *others = models or [DEFAULT_MODEL]
    model = options.make_model(first, library.plugins, others)
    settings = polaris.Settings(
        max_iterations=rounds, token_budget=tokens, max_tokens=max_tokens, agent_timeout=timeout
    )
    harness = Harness(polaris.polaris_spec("council", settings), library, model)
    inputs = {"question": question, "task": polaris.Task(agents=agents, models=[first, *others])}
    run = harness.prepare(inputs, [memory])
    try:
        with _stage_meter() as show:
            run.send_events_to(show)
            result = run.finish()
        # A debate that failed or was interrupted has been paid for too.
        if "debate" in run.outputs and run.outputs["debate"].answer:
            _print(run.outputs["debate"], earlier, as_json)
        polaris.concluded(result)
    finally:
        if save and "debate" in run.outputs:
            polaris.save(run.outputs["debate"], save)
    if session:
        polaris.save(memory, session)


def _print(debate: Debate, earlier: Debate | None, as_json: bool) -> None:
    if as_json:
        account = {
            "answer": debate.answer,
            "outcome": debate.outcome,
            "caveats": debate.caveats,
            "votes": [vote.model_dump(by_alias=True) for vote in debate.votes],
            "findings": debate.findings,
        }
        print(json.dumps(account | debate.model_dump(by_alias=True)))
    elif earlier:
        print(_plain(polaris.compare(earlier, debate)), end="")
    else:
        sections = ["\n".join(lines(debate)) for lines in (_gate, _caveats, _votes, _oversight)]
        print(_plain("\n\n".join(filter(None, [debate.answer, *sections]))))


def _gate(debate: Debate) -> Iterator[str]:
    yield debate.outcome
    if not (delivery := debate.delivery):
        return
    if not (verdict := delivery.verdict):
        yield "Error delta: unknown"
        return
    rubric = ", ".join(f"{criterion} {score:.1f}" for criterion, score in verdict.rubric.items())
    yield f"Error delta: {verdict.error_delta:.2f} ({rubric})"
    yield "Deficiencies:" if verdict.deficiencies else "Deficiencies: none"
    yield from map(_bullet, verdict.deficiencies)


def _caveats(debate: Debate) -> Iterator[str]:
    if debate.caveats:
        yield "Caveats:"
        yield from map(_bullet, debate.caveats)


def _votes(debate: Debate) -> Iterator[str]:
    if not debate.consensus:
        yield "Dissent: unknown, since no vote was counted"
        yield from map(_ballot, debate.votes)
        return
    backers = [vote for vote in debate.votes if vote.side == "for"]
    others = [vote for vote in debate.votes if vote.side != "for"]
    yield "Backed by:" if backers else "Backed by: nobody"
    yield from map(_ballot, backers)
    if others:
        yield "Dissent:"
        yield from map(_ballot, others)
    elif debate.consensus.missing:
        yield f"Dissent: unknown, since {len(debate.consensus.missing)} did not vote"
    else:
        yield "Dissent: none"


def _ballot(vote: Vote) -> str:
    notes = [] if vote.score is None else [f"{vote.score:.1f}"]
    if vote.side not in ("for", "against"):
        notes.append(vote.side)
    return _bullet(f"{vote.agent_id} ({', '.join(notes)}): {vote.reasoning}")


def _bullet(text: str) -> str:
    """On one line, so that a model's words cannot pass for a heading."""
    return "  - " + " ".join(text.split())


def _oversight(debate: Debate) -> Iterator[str]:
    yield from debate.findings
    tokens = f"at most {debate.charged:,}" if debate.tokens is None else f"{debate.tokens:,}"
    yield f"Cost: {tokens} tokens, " + ("price unknown" if debate.usd is None else f"${debate.usd:.4f}")


def _plain(text: str) -> str:
    """A model's words must not steer the terminal."""
    return "".join(character for character in text if character.isprintable() or character in "\n\t")


@contextmanager
def _stage_meter() -> Iterator[Callable[[Event], None]]:
    """A line for each stage that ends, and on a terminal a bar for the one at work."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = SpinnerColumn(), "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bar = progress.add_task("convening", total=None)

    def show(event: Event) -> None:
        stage = f"round {event['iteration'] + 1}  {event['stage']:<11}"
        if event["state"] == "started":
            progress.reset(bar, description=stage, total=len(event["agents"]))
        elif event["state"] == "agent":
            progress.advance(bar)
        elif summary := _summary(event["message"]):
            console.print(_plain(f"{stage}  {summary}"))

    if not console.is_terminal:
        yield show
        return
    with progress:
        yield show


def _summary(message: Event) -> str:
    match message["payload"]:
        case {"explorations": voices} | {"opinions": voices}:
            what = f"{len(voices)} answered"
        case {"validatedFragments": kept, "rejectedFragments": rejected}:
            what = f"{len(kept)} fragments kept, {len(rejected)} rejected"
        case {"kind": "draft", "draft": draft}:
            what = f"a draft of {len(draft.split())} words"
        case {"decision": decision, "errorDelta": error_delta}:
            what = f"{decision}, at error delta {error_delta:.2f}"
        case {"kind": "halt", "detail": detail}:
            return f"stopped: {detail}"
        case _:
            return ""
    spent = message["metadata"]
    missing = "".join(
        f"; {failure['agentId']} is missing ({failure['code']})" for failure in spent["failures"]
    )
    tokens = "" if spent["tokenCount"] is None else f"{spent['tokenCount']:,} tokens, "
    return f"{what}{missing}  ({tokens}{spent['seconds']:.1f} s)"
