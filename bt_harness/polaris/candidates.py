"""Which of the things said in a debate is its best answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bt_harness.polaris.messages import (
    PIPELINE,
    Draft,
    Explorations,
    Fragments,
    Given,
    Halt,
    LayerMessage,
    Passage,
    Source,
    Verdict,
    passages,
)


@dataclass(frozen=True, slots=True)
class Candidate:
    """Something that could be delivered. It is `makeshift` if it only stands in for a missing draft."""

    passages: Sequence[Passage] = ()
    source: Source = "draft"
    action: str | None = None
    verdict: Verdict | None = None
    cut_off: bool = False
    makeshift: bool = False

    @property
    def text(self) -> str:
        if not self.makeshift or self.source == "draft":
            return "\n\n".join(passage.text for passage in self.passages)
        # A caller may read nothing but this text, and must not take rival voices for one answer.
        mark = " (rejected)" if self.source == "rejected" else ""
        return "\n\n".join(f"{speaker}{mark}: {text}" for speaker, text in self.passages)


def last_halt(messages: Sequence[LayerMessage]) -> LayerMessage | None:
    """The pipeline's last message, if it says that a layer could not go on."""
    steps = [message for message in messages if message.source_layer in PIPELINE]
    if steps and isinstance(steps[-1].payload, Halt):
        return steps[-1]
    return None


def best_candidate(messages: Sequence[LayerMessage]) -> Candidate:
    """What the gate rated highest; or else the last whole draft; or else the last that was said."""
    candidates = list(_candidates(messages))
    if not candidates:
        return Candidate()
    last = candidates[-1]
    # A spec may have no gate, or a layer after it that polishes what it passed.
    if last.verdict is None and last.source != "rejected" and not last_halt(messages):
        return last
    latest_first = candidates[::-1]
    judged = [(each.verdict.error_delta, each) for each in latest_first if each.verdict]
    if judged:
        return min(judged, key=lambda pair: pair[0])[1]
    for candidate in latest_first:
        if candidate.source == "draft" and not candidate.cut_off:
            return candidate
    if last.source == "given":
        return Candidate()
    return replace(last, makeshift=True)


def _candidates(messages: Sequence[LayerMessage]) -> Iterator[Candidate]:
    current = Candidate()
    for message in messages:
        match payload := message.payload:
            case Given():
                current = Candidate(passages(payload), "given")
            case Explorations():
                current = Candidate(passages(payload), "arguments")
            case Fragments(validated_fragments=[], rejected_fragments=rejected):
                claims = [Passage(each.source_agent_id, each.content) for each in rejected]
                current = Candidate(claims, "rejected")
            case Fragments():
                current = Candidate(passages(payload), "fragments")
            case Draft():
                current = Candidate(passages(payload), "draft", payload.action)
            case Verdict():
                current = replace(current, passages=passages(payload), verdict=payload)
            case Halt(remains=[_, *_]) if message.source_layer in ("diverge", "synthesize"):
                # No layer reads these, so a later verdict is not on them.
                yield Candidate(
                    [Passage(each.agent_id, each.text) for each in payload.remains],
                    "arguments" if message.source_layer == "diverge" else "draft",
                    cut_off=any(each.cut_off for each in payload.remains),
                    makeshift=True,
                )
                continue
            case _:
                continue
        if current.passages:
            yield current
