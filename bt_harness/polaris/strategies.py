"""What makes an agent a layer: how its prompt is written, and how its reply is shaped and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness.models.answers import object_schema
from bt_harness.polaris.messages import Fragment, Passage

Schema = dict[str, Any]

RATED_IN_FULL = 8
"""With more actions than this, each agent rates only its favorites."""
_FAVORITES = 3
_RATING: Schema = {"type": "integer", "minimum": 0, "maximum": 10}


@dataclass(frozen=True, slots=True)
class Brief:
    """All that an agent is told. `material` is the previous layer's message, and nothing older."""

    instructions: str
    question: str
    temperature: float
    max_tokens: int
    goal: str = ""
    context: str = ""
    criteria: Sequence[str] = ()
    actions: Sequence[str] = ()
    material: Sequence[Passage] = ()
    deficiencies: Sequence[str] = ()
    note: str = ""
    """What this round adds: the gate's correction, the state of the budget, an anchor."""


def write_prompt(brief: Brief) -> str:
    return _sections(
        ("Goal", brief.goal),
        ("Context", brief.context),
        ("Question", brief.question),
        ("Options", _bullets(brief.actions)),
        ("Criteria", _bullets(brief.criteria)),
        *((f"[{passage.source}]", passage.text) for passage in brief.material),
        ("Open deficiencies", _bullets(brief.deficiencies)),
        ("", brief.note),
        ("", brief.instructions),
    )


@dataclass(frozen=True, slots=True)
class Strategy:
    """`schema` gives what `Model.ask` takes, or None for text. `read` makes the reply the layer's value."""

    prompt: Callable[[Brief], str] = write_prompt
    schema: Callable[[Brief], Any] = lambda brief: None
    read: Callable[[Any, Brief], Any] = lambda reply, brief: reply


@dataclass(frozen=True, slots=True)
class Assessment:
    """What the gate's agent reports. The decision is not its to make."""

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
    return object_schema(
        reasoning=_text(brief, 2, overhead),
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
    }


@dataclass(frozen=True, slots=True)
class Strategies:
    """Give a harness its own as a resource. `read` must give, for each layer, what its comment says."""

    diverge: Strategy = Strategy()  # text
    inquire: Strategy = Strategy(schema=_fragments_schema, read=_read_fragments)  # a list of Fragments
    synthesize: Strategy = Strategy()  # text
    orchestrate: Strategy = Strategy(schema=_assessment_schema, read=_read_assessment)  # an Assessment
    poll: Strategy = Strategy(schema=_opinion_schema, read=_read_opinion)  # the fields of an Opinion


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
