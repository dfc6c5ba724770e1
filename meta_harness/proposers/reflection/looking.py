"""What the proposer's model may ask to see before it proposes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from bt_harness.errors import SpecError
from bt_harness.spec import Spec
from bt_harness.spec.operations import as_json, as_text
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.reflection.edits import Editor
from meta_harness.proposers.reflection.evidence import Evidence, clipped
from meta_harness.proposers.reflection.language import language
from meta_harness.proposers.reflection.replies import Json
from meta_harness.proposers.reflection.vetting import dry_run, vetted

MOST_CASES, _MOST_FOUND, _MOST_REQUESTS = 8, 30, 6
_LEAST_FOR_A_CASE = 800
"""In characters. A few cases that can be read teach more than many that are cut to stubs."""

BRIEF_LOOKS = """\
Only if you must, reply {"look": [...]} first, which pays for this prompt again: {"trace": [cases]}, \
{"search": "words"}, {"try": [edits], "cases": [cases]}, {"show": "language"}."""
LOOKS = f"""\
If you cannot propose without more evidence, you may first reply {{"look": [...]}}. That pays for this whole \
prompt again, while a proposal's failures come back to you anyway. The requests:
{{"trace": [cases]}}: those cases in full, with what each node did.
{{"search": "words"}}: the training cases that hold all these words.
{{"try": [edits], "cases": [cases]}}: run an edit on up to {MOST_CASES} cases.
{{"show": a spec's number, or the text in place of folded examples}}: the whole of it."""


async def look(requests: list[Json], editor: Editor, evidence: Evidence, room: int) -> str:
    """The answers to some requests, in about `room` characters."""
    requests, answers = requests[:_MOST_REQUESTS], []
    for request in requests:
        try:
            answer = await _answer(request, editor, evidence, room // len(requests))
        except SpecError as error:
            answer = f"That cannot be done: {error.message}"
        answers.append(f"{clipped(as_json(request), 100)}\n{answer}")
    return "\n\n".join(answers)


async def _answer(request: Json, editor: Editor, evidence: Evidence, room: int) -> str:
    search, parent = evidence.search, evidence.parent
    if "trace" in request:
        cases = case_numbers(request["trace"], evidence)[:MOST_CASES]
        await evidence.trace(cases)
        traces = {case: (parent.spec, each) for case, each in evidence.evaluations.items()}
        texts = _within(room, evidence, cases, traces)
        return "\n".join(texts) or f"The cases are numbered from 0 to {len(evidence.cases) - 1}."
    if "search" in request:
        words = as_text(request["search"]).casefold().split()
        texts = [evidence.content(case).casefold() for case in range(len(evidence.cases))]
        found = [case for case, text in enumerate(texts) if all(word in text for word in words)]
        shown = _within(room, evidence, found[:_MOST_FOUND], {})
        return "\n".join([f"{len(found)} of {len(texts)} cases hold that.", *shown])
    if "try" in request:
        spec = await vetted(editor, evidence, request["try"])
        report = await dry_run(spec, evidence)
        cases = case_numbers(request.get("cases"), evidence)[:MOST_CASES]
        evaluations = await evidence.observe(spec, cases)
        traces = {case: (spec, each) for case, each in zip(cases, evaluations, strict=False)}
        texts = _within(room, evidence, list(traces), traces)
        return "\n".join([report.text or "It is valid.", *texts])
    if request.get("show") == "language":
        return language(search.library, search.leaves, code=bool(search.edits.code))
    if "show" in request:
        known = {str(entry.id): entry.source for entry in search.history if entry.valid} | editor.folded
        known |= {str(other.id): other.spec for other in (search.base, *search.front)}
        return clipped(str(known.get(str(request["show"]).lstrip("#"), "There is no such thing.")), 2 * room)
    raise SpecError("a request is one of trace, search, try and show")


def _within(
    room: int, evidence: Evidence, cases: Sequence[int], traces: Mapping[int, tuple[Spec, Evaluation]]
) -> list[str]:
    """As many of the cases as fit in about `room` characters."""
    texts: list[str] = []
    for case in cases:
        if sum(map(len, texts)) >= room:
            return [*texts, f"There is no room for {len(cases) - len(texts)} more."]
        texts.append(evidence.text(case, max(room // len(cases), _LEAST_FOR_A_CASE), traces.get(case)))
    return texts


def case_numbers(given: Any, evidence: Evidence) -> list[int]:
    """Those of a model's numbers that name cases."""
    numbers = given if isinstance(given, list) else [given]
    return list(dict.fromkeys(n for n in numbers if type(n) is int and 0 <= n < len(evidence.cases)))
