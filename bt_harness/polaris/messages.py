"""What the layers tell each other: plain typed data, never a prompt. In JSON the names are camelCase."""

from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Share = Annotated[float, Field(ge=0, le=1)]
Layer = Literal[
    "convene", "diverge", "inquire", "synthesize", "orchestrate", "poll", "sentinel", "tally", "deliver"
]
PIPELINE = ("diverge", "inquire", "synthesize", "orchestrate")
BiasType = Literal["systematic", "temporal", "positional", "confirmation", "anchoring"]
HaltReason = Literal["budget_exhausted", "insufficient_agents", "layer_failed"]
HALT_REASONS = get_args(HaltReason)
"""Why a layer may halt: `budget_exhausted`, `insufficient_agents` or `layer_failed`.

These are also the codes of the `ModelError` for a debate that halts with nothing to show.
"""
ForcedReason = HaltReason | Literal["max_iterations", "all_rejected", "no_action"]
Source = Literal["draft", "fragments", "arguments", "rejected", "given"]
Stance = Literal["agrees", "partly", "disagrees"]
CUT_MARK = "[…]"


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, populate_by_name=True, allow_inf_nan=False
    )


class Passage(NamedTuple):
    """The form in which any layer reads any other, so that one can be removed or moved."""

    source: str
    text: str


class Given(Record):
    """What the caller put before the first layer."""

    kind: Literal["given"] = "given"
    texts: list[str] = []


class Exploration(Record):
    agent_id: str
    raw_content: str
    temperature: float


class Explorations(Record):
    kind: Literal["explorations"] = "explorations"
    explorations: list[Exploration]


class Fragment(Record):
    """One claim that the Inquisitor took from an argument.

    Attributes:
        source_agent_id: The name of the agent that made it.
        content: The claim.
        justification: Why the Inquisitor rated it so.
        coherence_score: Its rating from 0 to 1, or None if it was not rated.
    """

    source_agent_id: str
    content: str
    justification: str
    coherence_score: Share | None = None


class Fragments(Record):
    """`order` lists the sources as the Inquisitor read them."""

    kind: Literal["fragments"] = "fragments"
    validated_fragments: list[Fragment]
    rejected_fragments: list[Fragment]
    order: list[str]


class Draft(Record):
    """An answer that the Synthesizer wrote.

    Attributes:
        kind: Tells it from the other payloads.
        draft: The text. In a debate with actions it begins with the name of the chosen one.
        action: The chosen action, if there are actions.
    """

    kind: Literal["draft"] = "draft"
    draft: str
    action: str | None = None


class Verdict(Record):
    """What the gate made of a draft.

    Attributes:
        kind: Tells it from the other payloads.
        decision: Whether the draft passes, or another round is wanted.
        error_delta: One minus the mean of `rubric`.
        rubric: The rating on each criterion, from 0 to 1.
        deficiencies: All that are still open, from this round or earlier ones.
        resolved: The earlier ones that this draft mended.
        correction_prompt: What the agents are told in the next round.
        draft: The text that was judged.
    """

    kind: Literal["verdict"] = "verdict"
    decision: Literal["deliver", "rerun"]
    error_delta: Share
    rubric: dict[str, Share]
    deficiencies: list[str]
    resolved: list[str]
    correction_prompt: str
    draft: str


class Opinion(Record):
    """One agent's answer to a poll. Its numbers run from 0 to 1.

    Attributes:
        agent_id: The agent's name.
        score: How it rates the draft or the question.
        confidence: How sure it is.
        reasoning: Its reasons.
        key_factors: What weighed most.
        risk_assessment: How much risk it sees.
        ratings: By action. If they cover every action, they are in the order that this agent saw.
        anchor: The earlier score that it was told, if any.
        stance: Whether the draft `agrees` with what the agent itself holds, does so `partly`, or `disagrees`.
            None where that was not asked.
    """

    agent_id: str
    score: Share
    confidence: Share
    reasoning: str
    key_factors: list[str] = []
    risk_assessment: Literal["low", "medium", "high"] = "medium"
    ratings: dict[str, Share] = {}
    anchor: Share | None = None
    stance: Stance | None = None


class Opinions(Record):
    kind: Literal["opinions"] = "opinions"
    opinions: list[Opinion]
    on_draft: bool = False


class Bias(Record):
    """`effect` is signed: for a systematic bias, how far above its peers the agent scores."""

    bias_type: BiasType
    agent_id: str
    effect: float
    p_value: Share
    description: str


class Diversity(Record):
    """Each from 0 (all alike) to 1, or None where fewer than two agents gave one."""

    scores: Share | None
    confidence: Share | None
    reasoning: Share | None
    overall: Share | None


class Adjustment(Record):
    """What to add to an agent's rating of an action, or to its overall score."""

    agent_id: str
    action: str | None
    amount: float


class SentinelReport(Record):
    """What the Sentinel found in one layer.

    Attributes:
        kind: Tells it from the other payloads.
        layer: The layer that it looked at.
        biases: Each has a `bias_type`, an `agent_id`, an `effect`, a `p_value` and a `description`.
        untested: The kinds of bias that lacked data, each with what it needs.
        diversity: How much the agents differ, from 0 to 1, in `scores`, `confidence`, `reasoning` and
            `overall`.
        groupthink: Whether they differ too little.
        score_adjustments: What `tally` adds to an agent's ratings to undo its biases.
        recommendations: What to do about it, in words.
    """

    kind: Literal["report"] = "report"
    layer: Layer
    biases: list[Bias]
    untested: dict[BiasType, str]
    diversity: Diversity
    groupthink: bool
    score_adjustments: list[Adjustment]
    recommendations: list[str]


class Failure(Record):
    agent_id: str
    code: str
    message: str
    retryable: bool = False


class Dissent(Record):
    agent_id: str
    action: str | None
    score: Share
    reasoning: str


class Consensus(Record):
    """The count of a poll. Each agent is in one of `contributors`, `dissent`, `abstained` and `missing`.

    Attributes:
        kind: Tells it from the other payloads.
        action: The winner. It is None if tied actions have equal mean ratings too, or if there is no quorum.
        tied: The actions that share first place head to head.
        score: The mean score, from 0 to 1, weighted by confidence.
        confidence: The backers' confidence, summed and divided by the size of the panel.
        support: The contributors' share of all who were asked.
        reached: Whether there is a quorum, no tie, and enough support.
        reasoning: The reasons of the surest backer.
        contributors: The names of those who back the winner.
        dissent: Those who do not, each with its `agent_id`, `action`, `score` and `reasoning`.
        missing: Those who failed, each with its `agent_id` and the error's `code` and `message`.
        abstained: The names of those who rated every action alike.
    """

    kind: Literal["consensus"] = "consensus"
    action: str | None
    tied: list[str]
    score: Share
    confidence: Share
    support: Share
    reached: bool
    reasoning: str
    contributors: list[str]
    dissent: list[Dissent]
    missing: list[Failure]
    abstained: list[str] = []

    @property
    def panel_size(self) -> int:
        """How many agents were asked."""
        return len(self.contributors) + len(self.dissent) + len(self.abstained) + len(self.missing)

    @property
    def has_quorum(self) -> bool:
        """Whether more than half of them voted."""
        return 2 * len(self.missing) < self.panel_size


class Remnant(Record):
    """What an agent wrote in a layer that then failed."""

    agent_id: str
    text: str
    cut_off: bool = False


class Halt(Record):
    """A layer could not do its work."""

    kind: Literal["halt"] = "halt"
    reason: HaltReason
    detail: str
    remains: list[Remnant] = []


class Delivery(Record):
    """The pipeline's result.

    Attributes:
        kind: Tells it from the other payloads.
        final_output: The best text that there is.
        total_iterations: How many rounds it took.
        forced_delivery: Whether it was delivered for want of a draft that passed.
        forced_delivery_reason: Then `max_iterations`, `all_rejected`, `no_action`, or one of `HALT_REASONS`.
        detail: That reason in words.
        verdict: The gate's own on `final_output`, or None if the gate never judged it.
        source: What `final_output` is: a `draft` or, where none was written, the kept `fragments`, the
            agents' `arguments`, `rejected` claims or the `given` text.
        cut_off: Whether a limit cut the text short.
        action: The action that it chose, if there are actions.
    """

    kind: Literal["delivery"] = "delivery"
    final_output: str
    total_iterations: int
    forced_delivery: bool
    forced_delivery_reason: ForcedReason | None
    detail: str
    verdict: Verdict | None
    source: Source = "draft"
    cut_off: bool = False
    action: str | None = None


Payload = (
    Given
    | Explorations
    | Fragments
    | Draft
    | Verdict
    | Opinions
    | SentinelReport
    | Consensus
    | Halt
    | Delivery
)


class Metadata(Record):
    """`token_count` and `usd` are what the layer spent; None is unknown, as after a timeout.

    `shortened` names the agents that answered, but with a text that reached its length limit.
    """

    pipeline_iteration: int
    timestamp: float
    source_agent_ids: list[str] = []
    failures: list[Failure] = []
    shortened: list[str] = []
    token_count: int | None = 0
    usd: float | None = 0.0
    seconds: float = 0.0


class LayerMessage(Record):
    """What one layer said. In JSON its names are in camelCase.

    Attributes:
        source_layer: The layer that wrote it.
        target_layer: The layer that read it, once one has.
        payload: Its content, such as a `Draft` or a `Verdict`, whose `kind` tells which.
        metadata: Its round (`pipeline_iteration`), `timestamp`, `seconds`, `token_count` and `usd`; who spoke
            (`source_agent_ids`); the agents' `failures`; and those whose text reached its limit
            (`shortened`).
    """

    source_layer: Layer
    target_layer: Layer | None = None
    payload: Payload = Field(discriminator="kind")
    metadata: Metadata


def passages(payload: Payload | None) -> list[Passage]:
    match payload:
        case Given(texts=[text]):
            return [Passage("Given", text)]
        case Given(texts=texts):
            return [Passage(f"Given {number}", text) for number, text in enumerate(texts, 1)]
        case Explorations(explorations=explorations):
            return [Passage(item.agent_id, item.raw_content) for item in explorations]
        case Fragments(validated_fragments=fragments):
            return [Passage(item.source_agent_id, item.content) for item in fragments]
        case Draft(draft=draft) | Verdict(draft=draft):
            return [Passage("Draft", draft)]
    return []
