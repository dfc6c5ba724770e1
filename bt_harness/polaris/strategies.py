"""What makes an agent a layer: how its prompt is written, and how its reply is shaped and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, get_args

from bt_harness.errors import ConfigurationError
from bt_harness.models.answers import object_schema
from bt_harness.polaris.messages import Draft, Fragment, Passage, Stance

Schema = dict[str, Any]

RATED_IN_FULL = 8
"""With more actions than this, each agent rates only its favorites."""
_FAVORITES = 3
_RATING: Schema = {"type": "integer", "minimum": 0, "maximum": 10}
_STANCE_QUESTION = (
    "In your reasoning, compare what the draft recommends with your own position. Then give your stance: "
    '"agrees" if it recommends what you hold, small reservations aside; "partly" if you call for more than '
    'it does; "disagrees" if you call for something else. A well-written draft need not be one that you back.'
)


@dataclass(frozen=True, slots=True)
class Brief:
    """All that an agent is told, from which a `Strategy` writes its request.

    Attributes:
        instructions: The layer's `prompt` in the spec.
        question: What is debated.
        temperature: The temperature of this call.
        goal: What a good answer achieves.
        context: Background to the question.
        criteria: What an answer is held to.
        actions: The options, in the order in which this agent should see them.
        material: The previous layer's message, and nothing older. Each passage has a `source` and a `text`.
        deficiencies: What earlier drafts lacked, and is still open.
    """

    instructions: str
    question: str
    temperature: float
    max_tokens: int
    """The length that the reply should keep within, thinking aside."""
    goal: str = ""
    context: str = ""
    criteria: Sequence[str] = ()
    actions: Sequence[str] = ()
    material: Sequence[Passage] = ()
    deficiencies: Sequence[str] = ()
    note: str = ""
    """What this round adds: the gate's correction, the state of the budget, an anchor."""
    position: str = ""
    """In a vote on the debate's draft, what this agent argued."""


def write_prompt(brief: Brief) -> str:
    return _sections(
        ("Goal", brief.goal),
        ("Context", brief.context),
        ("Question", brief.question),
        ("Options", _bullets(brief.actions)),
        ("Criteria", _bullets(brief.criteria)),
        ("Your own position", brief.position),
        *((f"[{passage.source}]", passage.text) for passage in brief.material),
        ("Open deficiencies", _bullets(brief.deficiencies)),
        ("", brief.note),
        ("", brief.instructions),
        ("", _STANCE_QUESTION if brief.position else ""),
    )


def _plain_text(brief: Brief) -> None:
    return None


def _as_it_is(reply: Any, brief: Brief) -> Any:
    return reply


@dataclass(frozen=True, slots=True)
class Strategy:
    """How a layer talks to its model. Give only the parts that you want to change.

    Attributes:
        prompt: Writes the request.
        schema: Gives the schema of the reply, as `Model.ask` takes it, or None for text.
        read: Makes the layer's value of the reply. Given without a `schema`, it gets text.
    """

    prompt: Callable[[Brief], str] = write_prompt
    schema: Callable[[Brief], Any] = _plain_text
    read: Callable[[Any, Brief], Any] = _as_it_is


@dataclass(frozen=True, slots=True)
class Assessment:
    """What the gate's agent reports. The decision is not its to make.

    Attributes:
        rubric: The rating on each criterion, from 0 to 1.
        deficiencies: What the draft lacks.
        resolved: The open deficiencies that it has mended.
        correction_prompt: What the agents should be told in another round.
    """

    rubric: dict[str, float]
    deficiencies: Sequence[str] = ()
    resolved: Sequence[str] = ()
    correction_prompt: str = ""


def _fragments_schema(brief: Brief) -> Schema:
    sources = list(dict.fromkeys(passage.source for passage in brief.material))
    most = max(len(sources), min(2 * len(sources), brief.max_tokens // 200))
    fragment = object_schema(
        sourceAgentId={"type": "string", "enum": sources},
        content=_text(brief, 2 * most, overhead=40 * most),
        justification=_text(brief, 3 * most, overhead=40 * most),
        coherenceScore=_RATING,
    )
    return object_schema(fragments={"type": "array", "items": fragment, "minItems": 1, "maxItems": most})


def _read_fragments(reply: Any, brief: Brief) -> list[Fragment]:
    return [
        Fragment(
            source_agent_id=item["sourceAgentId"],
            content=item["content"].strip(),
            justification=item["justification"].strip(),
            coherence_score=item["coherenceScore"] / 10,
        )
        for item in reply["fragments"]
    ]


def _draft_schema(brief: Brief) -> Schema | None:
    if not brief.actions:
        return None
    return object_schema(reasoning={"type": "string"}, option={"type": "string", "enum": list(brief.actions)})


def _read_draft(reply: Any, brief: Brief) -> Draft | str:
    if not brief.actions:
        return str(reply)
    return Draft(draft=f"{reply['option']}\n\n{reply['reasoning']}".strip(), action=reply["option"])


def _assessment_schema(brief: Brief) -> Schema:
    known: Schema = {"type": "string", "enum": list(brief.deficiencies)}
    resolved = {"resolved": _list(known, len(brief.deficiencies))} if brief.deficiencies else {}
    overhead = 40 + sum(map(len, [*brief.criteria, *brief.deficiencies])) // 3
    return object_schema(
        deficiencies=_list(_text(brief, 4, overhead), 3),
        **resolved,
        rubric=object_schema(**dict.fromkeys(brief.criteria, _RATING)),
        correctionPrompt=_text(brief, 4, overhead),
    )


def _read_assessment(reply: Any, brief: Brief) -> Assessment:
    rubric = {criterion: reply["rubric"][criterion] / 10 for criterion in brief.criteria}
    resolved = reply["resolved"] if brief.deficiencies else ()
    return Assessment(rubric, reply["deficiencies"], resolved, reply["correctionPrompt"].strip())


def _opinion_schema(brief: Brief) -> Schema:
    ratings = {}
    if len(brief.actions) > RATED_IN_FULL:
        favorite = object_schema(option={"type": "string", "enum": list(brief.actions)}, rating=_RATING)
        ratings["favorites"] = _list(favorite, _FAVORITES) | {"minItems": 1}
    elif brief.actions:
        ratings["ratings"] = object_schema(**dict.fromkeys(brief.actions, _RATING))
    overhead = 60 + sum(6 + len(action) // 3 for action in brief.actions[:RATED_IN_FULL])
    # It comes straight after the reasoning, so that a model that writes in order sums that up.
    stance = {"stance": {"type": "string", "enum": list(get_args(Stance))}} if brief.position else {}
    return object_schema(
        reasoning=_text(brief, 2, overhead),
        **stance,
        keyFactors=_list(_text(brief, 6, overhead), 3),
        riskAssessment={"type": "string", "enum": ["low", "medium", "high"]},
        **ratings,
        score=_RATING,
        confidence=_RATING,
    )


def _read_opinion(reply: Any, brief: Brief) -> dict[str, Any]:
    if len(brief.actions) > RATED_IN_FULL:
        ratings = {item["option"]: item["rating"] for item in reversed(reply["favorites"])}
    else:
        ratings = {action: reply["ratings"][action] for action in brief.actions}
    return {
        "score": reply["score"] / 10,
        "confidence": reply["confidence"] / 10,
        "reasoning": reply["reasoning"].strip(),
        "key_factors": reply["keyFactors"],
        "risk_assessment": reply["riskAssessment"],
        "ratings": {action: rating / 10 for action, rating in ratings.items()},
        "stance": reply["stance"] if brief.position else None,
    }


@dataclass(frozen=True, slots=True)
class Strategies:
    """A `Strategy` for each layer. Give it to a harness, a run or `deliberate` as a resource.

    Attributes:
        diverge: Its `read` must give text.
        inquire: Its `read` must give a list of `Fragment`.
        synthesize: Its `read` must give text, or a `Draft`.
        orchestrate: Its `read` must give an `Assessment`.
        poll: Its `read` must give a dict of the fields of an `Opinion`.

    Raises:
        ConfigurationError: A layer is given something other than a `Strategy`.
    """

    side_effects: ClassVar[bool] = False
    """So a search may drop a layer, like any leaf that only calls a model."""

    diverge: Strategy = Strategy()
    inquire: Strategy = Strategy(schema=_fragments_schema, read=_read_fragments)
    synthesize: Strategy = Strategy(schema=_draft_schema, read=_read_draft)
    orchestrate: Strategy = Strategy(schema=_assessment_schema, read=_read_assessment)
    poll: Strategy = Strategy(schema=_opinion_schema, read=_read_opinion)

    def __post_init__(self) -> None:
        for layer in fields(self):
            given = getattr(self, layer.name)
            if not isinstance(given, Strategy):
                raise ConfigurationError(f"{layer.name} takes a Strategy, as in Strategy(prompt=my_prompt)")
            assert isinstance(layer.default, Strategy)
            object.__setattr__(self, layer.name, _completed(given, layer.default))


def _completed(given: Strategy, usual: Strategy) -> Strategy:
    """`given`, with the layer's usual parts for those that it leaves out."""
    if given.read is not _as_it_is:
        return given
    if given.schema is _plain_text:
        return replace(usual, prompt=given.prompt)

    def read(reply: Any, brief: Brief) -> Any:
        # A schema of the user's own either varies the usual one, or gives the layer's value outright.
        schema = usual.schema(brief)
        if schema and isinstance(reply, dict) and reply.keys() >= set(schema["required"]):
            return usual.read(reply, brief)
        return reply

    return replace(given, read=read)


def _text(brief: Brief, parts: int, overhead: int) -> Schema:
    """One of `parts` texts that share the token limit, so that a rambling model still closes its JSON."""
    characters = 4 * (brief.max_tokens - overhead) // parts
    return {"type": "string", "maxLength": max(40, min(characters, 1000))}


def _list(item: Schema, most: int) -> Schema:
    return {"type": "array", "items": item, "maxItems": most}


def _bullets(items: Sequence[str]) -> str:
    return "".join(f"\n- {item}" for item in items)


def _sections(*sections: tuple[str, str]) -> str:
    titled = ((f"{title}: {text}" if title else text) for title, text in sections if text.strip())
    return "\n\n".join(section.replace(": \n", ":\n", 1).strip() for section in titled)
