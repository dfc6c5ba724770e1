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
"""Also the codes of the `ModelError` for a debate that halts with nothing to show."""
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
    """In a debate with actions, `action` is the one chosen, and `draft` begins with its name."""

    kind: Literal["draft"] = "draft"
    draft: str
    action: str | None = None


class Verdict(Record):
    """`error_delta` is one minus the rubric's mean. `deficiencies` are all that are still open."""

    kind: Literal["verdict"] = "verdict"
    decision: Literal["deliver", "rerun"]
    error_delta: Share
    rubric: dict[str, Share]
    deficiencies: list[str]
    resolved: list[str]
    correction_prompt: str
    draft: str


class Opinion(Record):
    """`ratings` are by action. If they cover every action, they are in the order that this agent saw.

    `stance` says whether a draft recommends what the agent itself holds. It is None where that was not asked.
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
    """`untested` holds the detectors that lacked data, each with what it needs."""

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

    `support` is the contributors' share of them all. `tied` has the actions that share first place head to
    head. `action` is None if their mean ratings are equal too, or if there is no quorum.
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
    """`verdict` is the gate's own on `final_output`, or None if the gate never judged it.

    `source` says what `final_output` is: a draft or, where none was written, what came before one.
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
    """`target_layer` is the layer that read it, once one has."""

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
