"""The pipeline's leaves. Each reads whichever layer spoke last, and fails if it cannot do its work."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean
from typing import Annotated

from annotated_types import Interval
from py_trees.common import Status

from bt_harness.leaves.asking import Temperature, TokenLimit
from bt_harness.models import Model, Reasoning
from bt_harness.polaris.agents import MAX_AGENTS, Agent, Role, ensemble, seated
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.messages import (
    Draft,
    Exploration,
    Explorations,
    Fragment,
    Fragments,
    Halt,
    Layer,
    Verdict,
    passages,
)
from bt_harness.polaris.strategies import Assessment, Brief, Strategies
from bt_harness.polaris.turns import Turn
from bt_harness.runtime import NodeContext, Port, Res, Template

Share = Annotated[float, Interval(ge=0, le=1)]
Count = Annotated[int, Interval(ge=1, le=MAX_AGENTS)]

_DEFAULT_CRITERIA = ("correct", "complete", "clear")
_MUTATIONS = (
    "Keep your approach, and mend these deficiencies.",
    "Rethink the parts of your approach that led to these deficiencies.",
    "Start again from a wholly different angle, and avoid these deficiencies.",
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
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Status:
    """Several `agents` explore the question side by side. `personas` has a line `Name: stance` for each.

    With each rerun they get `increment` hotter, up to `ceiling`; `mutation` is how far they are told to move.
    """
    turn = Turn(node, debate, "diverge", max_tokens, reasoning)
    now = turn.debate
    brief = turn.brief(prompt, temperature, material=passages(now.previous))
    if now.rerun and (now.all_rejected or isinstance(now.previous, Verdict)):
        brief = _for_rerun(brief, now, mutation)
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
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Status:
    """Cut what the last layer wrote into fragments, and pass on those rated `min_coherence` or more.

    If there are none, the round ends there, and `debate.rerun` is set.
    """
    turn = Turn(node, debate, "inquire", max_tokens, reasoning)
    if not (material := turn.shuffled(passages(turn.debate.previous))):
        return Status.SUCCESS
    brief = turn.brief(prompt, temperature, material=material)
    heard = await turn.hear(client, strategies.inquire, [(_officer("Inquisitor", model), brief)])
    if not heard:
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
    turn.say(Fragments(validated_fragments=kept, rejected_fragments=rejected, order=order))
    if not kept:
        return _end_round(node, debate, "inquire")
    return Status.SUCCESS


async def synthesize(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "Write one answer to the question from the material above.",
    temperature: Temperature = 0.4,
    model: str | None = None,
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Status:
    """Weave what the last layer wrote into one draft, which chooses among the debate's actions if it has any.

    As the first layer it answers alone. It writes nothing if the Inquisitor rejected every claim.
    """
    turn = Turn(node, debate, "synthesize", max_tokens, reasoning)
    if turn.debate.all_rejected:
        node.note("skipped: every claim was rejected")
        return Status.SUCCESS
    previous = turn.debate.previous
    brief = turn.brief(prompt, temperature, material=passages(previous))
    if isinstance(previous, Verdict):
        brief = replace(brief, deficiencies=previous.deficiencies, note=previous.correction_prompt)
    heard = await turn.hear(client, strategies.synthesize, [(_officer("Synthesizer", model), brief)])
    if not heard:
        return turn.give_up("layer_failed")
    draft = heard["Synthesizer"]
    if isinstance(draft, str):
        draft = Draft(draft=draft, action=draft.strip())
    # A user's strategy may give any text, and only one of the debate's actions counts as a choice.
    if draft.action not in turn.debate.actions:
        draft = Draft(draft=draft.draft)
    return turn.say(draft)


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
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Status:
    """The gate: it sets `debate.rerun` if the draft's error delta, from 0 to 1, is above `threshold`.

    It fails if the budget has no room for that round. A task's own criteria replace `criteria`.
    """
    turn = Turn(node, debate, "orchestrate", max_tokens, reasoning)
    now = turn.debate
    if now.all_rejected:
        node.note("skipped: every claim was rejected")
        return Status.SUCCESS
    if not now.text:
        return turn.say(Halt(reason="layer_failed", detail="orchestrate: no layer wrote anything to judge"))
    still_open = now.verdict.deficiencies if now.verdict else []
    brief = turn.brief(
        prompt,
        temperature,
        material=passages(Draft(draft=now.text)),
        criteria=list(dict.fromkeys(now.task.criteria or criteria or _DEFAULT_CRITERIA)),
        deficiencies=still_open,
        note=f"This is round {now.iteration + 1}; {now.charged:,} of {now.token_budget:,} tokens are spent.",
    )
    heard = await turn.hear(client, strategies.orchestrate, [(_officer("Orchestrator", model), brief)])
    if not heard:
        return turn.give_up("layer_failed")
    verdict = _verdict(heard["Orchestrator"], now.text, still_open, threshold)
    node.note(
        f"{verdict.decision} at error delta {verdict.error_delta:.2f}: {'; '.join(verdict.deficiencies)}"
    )
    turn.say(verdict)
    return _end_round(node, debate, "orchestrate")


def panel_of(debate: Debate, personas: str | None, count: int | None, model: str | None) -> list[Agent]:
    """The task's agents, or else the personas, or else those who spoke last."""
    written = ensemble([line for line in (personas or "").splitlines() if line.strip()])
    agents = debate.task.agents or written or debate.agents or ensemble(["Analyst", "Explorer", "Questioner"])
    models: Sequence[str | None] = debate.task.models or [model]
    dealt = zip(seated(agents, count), cycle(models))
    return [Agent(role=agent.role, model=agent.model or model) for agent, model in dealt]


def own_temperature(agent: Agent, otherwise: float) -> float:
    return otherwise if agent.role.temperature is None else agent.role.temperature


def _for_rerun(brief: Brief, debate: Debate, mutation: float) -> Brief:
    """Tells the agents what was wrong. The old draft is withheld, or every agent would settle on it."""
    deficiencies = list(debate.verdict.deficiencies) if debate.verdict else []
    notes = [f"This is round {debate.iteration + 1}.", _MUTATIONS[min(int(3 * mutation), 2)]]
    match debate.previous:
        case Verdict(correction_prompt=correction):
            notes.append(correction)
        case Fragments(rejected_fragments=rejected):
            notes.append("Every claim of the last round was rejected.")
            deficiencies += [each.justification for each in rejected if each.coherence_score is not None]
    if debate.report and debate.report.groupthink:
        notes += debate.report.recommendations
    return replace(brief, material=(), deficiencies=list(dict.fromkeys(deficiencies)), note=" ".join(notes))


def _end_round(node: NodeContext, debate: Port[Debate], layer: Layer) -> Status:
    """Fails if another round is wanted and the budget has no room for it."""
    turn = Turn(node, debate, layer)
    now = turn.debate
    left, usual = now.token_budget - now.charged, now.charged // now.iteration
    if now.rerun and left < usual:
        detail = f"{left:,} tokens are left, and a round takes about {usual:,}"
        return turn.say(Halt(reason="budget_exhausted", detail=detail))
    return Status.SUCCESS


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
