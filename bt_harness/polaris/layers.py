"""The pipeline's leaves. Each reads whichever layer spoke last, and fails if it cannot do its work."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean
from typing import Annotated, Any

from annotated_types import Interval
from py_trees.common import Status

from bt_harness.errors import InputError
from bt_harness.leaves.asking import Temperature, TokenLimit
from bt_harness.models import Model
from bt_harness.polaris.agents import MAX_AGENTS, Agent, Role, Task, ensemble, seated
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.memory import MAX_EXCHANGES, Memory
from bt_harness.polaris.messages import (
    Delivery,
    Draft,
    Exploration,
    Explorations,
    Fragment,
    Fragments,
    Given,
    Halt,
    LayerMessage,
    Metadata,
    Verdict,
    passages,
)
from bt_harness.polaris.strategies import Assessment, Strategies
from bt_harness.polaris.turns import Turn, nothing_to_show
from bt_harness.runtime import NodeContext, Port, Res, Template

Share = Annotated[float, Interval(ge=0, le=1)]
Count = Annotated[int, Interval(ge=1, le=MAX_AGENTS)]

MAX_ACTIONS, MAX_CHARACTERS = 256, 1_000_000
_DEFAULT_CRITERIA = ("correct", "complete", "clear")
_MUTATIONS = (
    "Keep your approach, and mend these deficiencies.",
    "Rethink the parts of your approach that led to these deficiencies.",
    "Start again from a wholly different angle, and avoid these deficiencies.",
)


def convene(
    memory: Res[Memory],
    question: str,
    context: str = "",
    actions: Sequence[str] = (),
    task: Task | None = None,
    given: Sequence[str] = (),
    token_budget: TokenLimit = 100_000,
    agent_timeout: Annotated[float, Interval(gt=0)] = 120,
    min_survivors: Count = 1,
    remember: Annotated[int, Interval(ge=0, le=MAX_EXCHANGES)] = 0,
) -> Debate:
    """Open a debate, which the other POLARIS leaves carry on. The first of them reads the `given` texts.

    `remember` is how many of the session's earlier questions the agents are told of.
    """
    if not question.strip():
        raise InputError("the question is empty")
    if len(actions) > MAX_ACTIONS or not all(action.strip() for action in actions):
        raise InputError(f"a debate takes at most {MAX_ACTIONS} actions, and none may be empty")
    if sum(map(len, [question, context, *actions, *given])) > MAX_CHARACTERS:
        raise InputError(f"the question and what goes with it are over {MAX_CHARACTERS:,} characters")
    debate = Debate(
        question=question,
        context="\n\n".join(filter(None, [memory.recall(remember), context])),
        actions=list(dict.fromkeys(actions)),
        task=task or Task(),
        token_budget=token_budget,
        agent_timeout=agent_timeout,
        min_survivors=min_survivors,
    )
    metadata = Metadata(pipeline_iteration=0, timestamp=time.time())
    return debate.after(
        LayerMessage(source_layer="convene", payload=Given(texts=list(given)), metadata=metadata)
    )


async def diverge(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "Explore the question from your own point of view.",
    personas: Template | None = None,
    agents: Count | None = None,
    temperature: Temperature = 0.8,
    increment: Annotated[float, Interval(ge=0, le=0.5)] = 0.05,
    ceiling: Temperature = 1.2,
    mutation: Share = 0.1,
    model: str | None = None,
    max_tokens: TokenLimit = 2000,
) -> Status:
    """Several `agents` explore the question side by side. `personas` has a line `Name: stance` for each.

    With each rerun they get `increment` hotter, up to `ceiling`; `mutation` is how far they are told to move.
    """
    turn = Turn(node, debate, "diverge")
    now = turn.debate
    brief = turn.brief(prompt, temperature, max_tokens, material=passages(now.previous))
    if isinstance(now.previous, Verdict) and now.rerun:
        advice = now.report.recommendations if now.report and now.report.groupthink else []
        opening = _MUTATIONS[min(int(3 * mutation), 2)]
        note = " ".join(
            [f"This is round {now.iteration + 1}.", opening, now.previous.correction_prompt, *advice]
        )
        # The old draft is withheld, or every agent would settle on it.
        brief = replace(brief, material=(), deficiencies=now.previous.deficiencies, note=note)
    panel = panel_of(now, personas, agents, model)
    heat = {
        agent.name: round(min(own_temperature(agent, temperature) + now.iteration * increment, ceiling), 6)
        for agent in panel
    }
    speakers = [(agent, replace(brief, temperature=heat[agent.name])) for agent in panel]
    if not (heard := await turn.hear(client, strategies.diverge, speakers)):
        return turn.give_up("insufficient_agents")
    said = [
        Exploration(agent_id=name, raw_content=text, temperature=heat[name]) for name, text in heard.items()
    ]
    return turn.say(Explorations(explorations=said), agents=panel)


async def inquire(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "Pick out each source's claims, and rate each from 0 to 10 for plausibility.",
    min_coherence: Share = 0.5,
    temperature: Temperature = 0.2,
    model: str | None = None,
    max_tokens: TokenLimit = 2500,
) -> Status:
    """Cut what the last layer wrote into fragments, and pass on those rated `min_coherence` or more."""
    turn = Turn(node, debate, "inquire")
    if not (material := turn.shuffled(passages(turn.debate.previous))):
        return Status.SUCCESS
    brief = turn.brief(prompt, temperature, max_tokens, material=material)
    if not (heard := await turn.hear(client, strategies.inquire, [(_officer("Inquisitor", model), brief)])):
        return turn.give_up("layer_failed")
    found: list[Fragment] = list(dict.fromkeys(heard["Inquisitor"]))
    order = list(dict.fromkeys(passage.source for passage in material))
    kept = [f for f in found if f.content and f.source_agent_id in order and _rated(f) >= min_coherence]
    cited = {fragment.source_agent_id for fragment in found}
    ignored = [
        Fragment(source_agent_id=source, content=text, justification="The Inquisitor took nothing from it.")
        for source, text in material
        if source not in cited
    ]
    rejected = [fragment for fragment in found if fragment not in kept] + ignored
    return turn.say(Fragments(validated_fragments=kept, rejected_fragments=rejected, order=order))


async def synthesize(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "Write one answer to the question from the material above.",
    temperature: Temperature = 0.4,
    model: str | None = None,
    max_tokens: TokenLimit = 3000,
) -> Status:
    """Weave what the last layer wrote into one draft. With nothing to weave, it answers alone."""
    turn = Turn(node, debate, "synthesize")
    previous = turn.debate.previous
    brief = turn.brief(prompt, temperature, max_tokens, material=passages(previous))
    if isinstance(previous, Verdict):
        brief = replace(brief, deficiencies=previous.deficiencies, note=previous.correction_prompt)
    if not (
        heard := await turn.hear(client, strategies.synthesize, [(_officer("Synthesizer", model), brief)])
    ):
        return turn.give_up("layer_failed")
    return turn.say(Draft(draft=heard["Synthesizer"]))


async def orchestrate(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "List what the draft lacks, and rate it from 0 to 10 on each criterion.",
    criteria: Sequence[str] = _DEFAULT_CRITERIA,
    threshold: Share = 0.3,
    temperature: Temperature = 0.1,
    model: str | None = None,
    max_tokens: TokenLimit = 1500,
) -> Status:
    """The gate: it sets `debate.rerun` if the draft's error delta, from 0 to 1, is above `threshold`.

    It fails if the budget has no room for that round. A task's own criteria replace `criteria`.
    """
    turn = Turn(node, debate, "orchestrate")
    now = turn.debate
    if not now.text:
        return turn.say(Halt(reason="layer_failed", detail="orchestrate: no layer wrote anything to judge"))
    still_open = now.verdict.deficiencies if now.verdict else []
    brief = turn.brief(
        prompt,
        temperature,
        max_tokens,
        material=passages(Draft(draft=now.text)),
        criteria=list(dict.fromkeys(now.task.criteria or criteria or _DEFAULT_CRITERIA)),
        deficiencies=still_open,
        note=f"This is round {now.iteration + 1}; {now.charged:,} of {now.token_budget:,} tokens are spent.",
    )
    if not (
        heard := await turn.hear(client, strategies.orchestrate, [(_officer("Orchestrator", model), brief)])
    ):
        return turn.give_up("layer_failed")
    verdict = _verdict(heard["Orchestrator"], now.text, still_open, threshold)
    node.note(
        f"{verdict.decision} at error delta {verdict.error_delta:.2f}: {'; '.join(verdict.deficiencies)}"
    )
    turn.say(verdict)
    closing = Turn(node, debate, "orchestrate")
    left, usual = (
        now.token_budget - closing.debate.charged,
        closing.debate.charged // closing.debate.iteration,
    )
    if verdict.decision == "rerun" and left < usual:
        detail = f"{left:,} tokens are left, and a round takes about {usual:,}"
        return closing.say(Halt(reason="budget_exhausted", detail=detail))
    return Status.SUCCESS


def deliver(node: Res[NodeContext], memory: Res[Memory], debate: Port[Debate]) -> str:
    """The best draft. `debate.delivery` has its verdict, and says whether and why it was forced."""
    turn = Turn(node, debate, "deliver")
    now = turn.debate
    text, verdict = now.best_draft()
    if not text:
        raise nothing_to_show(now.halted, "no layer wrote anything to deliver")
    halt = now.halted.payload if now.halted and isinstance(now.halted.payload, Halt) else None
    reason: Any = (
        halt.reason if halt else "max_iterations" if verdict and verdict.decision == "rerun" else None
    )
    detail = (
        halt.detail if halt else f"no draft passed the gate in {now.iteration} round(s)" if reason else ""
    )
    turn.say(
        Delivery(
            final_output=text,
            total_iterations=max(now.iteration, 1),
            forced_delivery=reason is not None,
            forced_delivery_reason=reason,
            detail=detail,
            verdict=verdict,
        )
    )
    memory.keep(now.question, text)
    return text


def panel_of(debate: Debate, personas: str | None, count: int | None, model: str | None) -> list[Agent]:
    """The task's agents, or else the personas, or else those who spoke last."""
    written = ensemble([line for line in (personas or "").splitlines() if line.strip()])
    agents = debate.task.agents or written or debate.agents or ensemble(["Analyst", "Explorer", "Questioner"])
    models: Sequence[str | None] = debate.task.models or [model]
    dealt = zip(seated(agents, count), cycle(models))
    return [Agent(role=agent.role, model=agent.model or model) for agent, model in dealt]


def own_temperature(agent: Agent, otherwise: float) -> float:
    return otherwise if agent.role.temperature is None else agent.role.temperature


def _officer(name: str, model: str | None) -> Agent:
    return Agent(role=Role(name=name), model=model)


def _rated(fragment: Fragment) -> float:
    return 1 if fragment.coherence_score is None else fragment.coherence_score


def _verdict(assessment: Assessment, draft: str, earlier: Sequence[str], threshold: float) -> Verdict:
    def key(deficiency: str) -> str:
        return " ".join(deficiency.casefold().split()).rstrip(".")

    still_open: dict[str, str] = {}
    for deficiency in [*(d for d in earlier if d not in assessment.resolved), *assessment.deficiencies]:
        if key(deficiency):
            still_open.setdefault(key(deficiency), deficiency.strip())
    error_delta = round(1 - fmean(assessment.rubric.values()), 6)
    return Verdict(
        decision="deliver" if error_delta <= threshold else "rerun",
        error_delta=error_delta,
        rubric=assessment.rubric,
        deficiencies=list(still_open.values()),
        resolved=[deficiency for deficiency in earlier if key(deficiency) not in still_open],
        correction_prompt=assessment.correction_prompt,
        draft=draft,
    )
