"""A debate's account of itself, in sentences. Python, the command line and the page all show these."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from bt_harness.polaris.messages import (
    CUT_MARK,
    PIPELINE,
    Consensus,
    Delivery,
    Draft,
    Fragments,
    Halt,
    LayerMessage,
    Opinion,
    Opinions,
    Record,
    SentinelReport,
    Share,
    Verdict,
)

Side = Literal["for", "in part", "against", "abstains", "not counted"]

_CONTRIBUTIONS = {"diverge": "argument", "poll": "vote"}
_NO_DRAFT = {
    "arguments": "No draft was written: these are the agents' own arguments, which may disagree.",
    "fragments": "No draft was written: these are the claims that the Inquisitor kept, which may disagree.",
    "rejected": "No draft was written: these are claims that the Inquisitor rejected.",
}


class Vote(Record):
    """One agent's side and reasons.

    Attributes:
        agent_id: The agent's name.
        side: `for`, `in part`, `against` or `abstains`; or `not counted`, if too few votes were cast.
        score: Its score from 0 to 1, or None if it was not counted.
        reasoning: Its reasons.
    """

    agent_id: str
    side: Side
    score: Share | None
    reasoning: str


def outcome(delivery: Delivery | None, consensus: Consensus | None) -> str:
    if delivery and delivery.forced_delivery:
        return f"Forced delivery ({delivery.forced_delivery_reason}): {delivery.detail}"
    if delivery:
        return f"Delivered in round {delivery.total_iterations}."
    if consensus:
        return _count(consensus)
    return "Nothing was delivered."


def votes(messages: Sequence[LayerMessage]) -> list[Vote]:
    consensus = None
    for message in reversed(messages):
        payload = message.payload
        if isinstance(payload, Consensus):
            consensus = consensus or payload
        elif isinstance(payload, Opinions):
            return [
                Vote(agent_id=o.agent_id, side=_side(o, consensus), score=o.score, reasoning=o.reasoning)
                for o in payload.opinions
            ]
        elif isinstance(payload, Halt) and message.source_layer == "poll":
            return [
                Vote(agent_id=each.agent_id, side="not counted", score=None, reasoning=each.text)
                for each in payload.remains
            ]
    return []


def findings(messages: Sequence[LayerMessage]) -> list[str]:
    latest = {m.payload.layer: m.payload for m in messages if isinstance(m.payload, SentinelReport)}
    lines = []
    for layer, report in latest.items():
        notes = [bias.description for bias in report.biases]
        if report.groupthink:
            notes.append(f"groupthink, at a diversity of {report.diversity.overall:.2f}")
        if notes:
            lines.append(f"Sentinel, after {layer}: {'; '.join(notes)}")
    return lines


def caveats(messages: Sequence[LayerMessage]) -> list[str]:
    lines = []
    for place, message in enumerate(messages):
        for setback in _setbacks(message):
            if message.source_layer in PIPELINE:
                lines.append(f"Round {message.metadata.pipeline_iteration + 1}: {setback}")
            else:
                lines.append(setback[0].upper() + setback[1:])
        if isinstance(message.payload, Delivery):
            lines += _shortfalls(message.payload, messages[:place])
    return lines


def _setbacks(message: LayerMessage) -> Iterator[str]:
    layer, spent = message.source_layer, message.metadata
    absent: dict[str, list[str]] = defaultdict(list)
    for failure in spent.failures:
        absent[failure.message].append(failure.agent_id)
    for cause, agents in absent.items():
        yield f"no {_CONTRIBUTIONS.get(layer, 'reply')} from {', '.join(agents)}: {cause}"
    if spent.shortened:
        yield f"text by {', '.join(spent.shortened)} reached its length limit, and ends in {CUT_MARK}."

    match payload := message.payload:
        case Halt() if not spent.failures:
            yield payload.detail
        case Halt() if layer in _CONTRIBUTIONS:
            asked = len(spent.source_agent_ids) + len(spent.failures)
            yield f"{len(spent.source_agent_ids)} of {asked} agents answered, too few for {layer} to count."
        case Fragments(rejected_fragments=[_, *_]):
            yield _rejections(payload)
        case Verdict(decision="rerun"):
            yield f"the gate refused the draft, at an error delta of {payload.error_delta:.2f}."
        case Consensus() if not payload.reached or len(payload.contributors) < payload.panel_size:
            yield _count(payload)


def _rejections(fragments: Fragments) -> str:
    kept, rejected = fragments.validated_fragments, fragments.rejected_fragments
    if not kept:
        return "the Inquisitor rejected every claim."
    sentence = f"the Inquisitor rejected {len(rejected)} of {len(kept) + len(rejected)} claims"
    heard = {fragment.source_agent_id for fragment in kept}
    if silenced := sorted(set(fragments.order) - heard):
        sentence += f", and kept nothing from {', '.join(silenced)}"
    return sentence + "."


def _count(consensus: Consensus) -> str:
    size = consensus.panel_size
    if not consensus.has_quorum:
        return f"No consensus: only {size - len(consensus.missing)} of {size} agents voted."
    rivals = ", ".join(repr(action) for action in consensus.tied if action != consensus.action)
    if rivals and consensus.action is None:
        return f"No consensus: there is a tie between {rivals}."
    subject = "the answer" if consensus.action is None else repr(consensus.action)
    backing = f"{len(consensus.contributors)} of {size} agents back {subject}"
    if rivals:
        return f"No consensus: {backing}, which is tied head to head with {rivals}."
    if not consensus.reached:
        return f"No consensus: {backing}."
    if len(consensus.contributors) < size:
        return f"Not unanimous: {backing}."
    return f"Unanimous: {backing}."


def _shortfalls(delivery: Delivery, earlier: Sequence[LayerMessage]) -> Iterator[str]:
    if delivery.source in _NO_DRAFT:
        yield _NO_DRAFT[delivery.source]
    if delivery.cut_off:
        yield f"The answer was cut off, where it says {CUT_MARK}."
    if delivery.verdict is None:
        yield "The gate did not judge this answer."
    rewritten = False
    for message in reversed(earlier):
        payload = message.payload
        rewritten = rewritten or isinstance(payload, Draft)
        if isinstance(payload, Consensus) and payload.action not in (None, delivery.action):
            yield f"The vote went to {payload.action!r}, which is not what was delivered."
        if isinstance(payload, Opinions):
            if rewritten:
                yield "The vote was taken before the last draft was written."
            return


def _side(opinion: Opinion, consensus: Consensus | None) -> Side:
    if consensus is None:
        return "not counted"
    if opinion.agent_id in consensus.contributors:
        return "for"
    if opinion.agent_id in consensus.abstained:
        return "abstains"
    if opinion.stance == "partly" and opinion.score > 0.5:
        return "in part"
    return "against"
