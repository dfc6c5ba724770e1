"""Narrow questions for a model that cannot write the language. Any answer that fits is an edit."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bt_harness.leaves.text import mentions
from bt_harness.models import Model
from bt_harness.models.answers import object_schema
from bt_harness.spec import Signature, Type, node_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_json, as_text
from meta_harness.proposers.odds import Odds
from meta_harness.proposers.reflection.briefing import Evidence, clipped, listing
from meta_harness.proposers.reflection.edits import Edit, Editor
from meta_harness.proposers.reflection.replies import Form, Schema, one_of, string
from meta_harness.proposers.slots import Slot, escaped, instruction_slots

_MOST_CHOICES = 24
_LONGEST_SPEC, _LONGEST_CASE = 1500, 300


class Question(NamedTuple):
    prompt: str
    form: Form
    edit: Callable[[dict[str, Any]], Edit]

    def edits(self, reply: dict[str, Any]) -> list[Edit]:
        return [self.edit(reply)]


def questions(
    editor: Editor, evidence: Sequence[Evidence], odds: Odds, count: int
) -> list[tuple[str, Question]]:
    """Up to `count`, each with its kind."""
    rng = editor.search.rng
    # A keyword is quick to ask for and free to try. A new node is a long shot.
    priors = {_keywords: 4.0, _instructions: 1.0, _arguments: 1.0, _lines: 0.5}
    stock = {kind.__name__: list(kind(editor, evidence)) for kind in priors}
    asked = []
    for _ in range(count):
        left = {kind.__name__: prior for kind, prior in priors.items() if stock[kind.__name__]}
        for name in odds.draw(rng, left, 1):
            asked.append((name, stock[name].pop(rng.randrange(len(stock[name])))))
    return asked


def _form(wording: str, **fields: Schema) -> Form:
    example = ", ".join(f'"{name}": …' for name in fields)
    loose = {name: {k: v for k, v in field.items() if k != "maxLength"} for name, field in fields.items()}
    return Form(object_schema(**fields), f"{wording} Reply in JSON: {{{example}}}", object_schema(**loose))


def _keywords(editor: Editor, evidence: Sequence[Evidence]) -> Iterator[Question]:
    if "rule" not in editor.ops:
        return
    values = editor.tree.types()[editor.tree.outputs[0]].values
    names = {as_text(value).lower() for value in values}
    for text, answers, verdict in _examples(editor, evidence):
        words = [word for word in re.findall(r"\w[\w'-]{2,}", text.lower())[:100] if word not in names]
        if not words:
            continue
        is_known = len(answers) == 1
        fields = {"keyword": one_of(words)} | ({} if is_known else {"answer": one_of(answers or values)})
        topic = f"Its topic: {as_text(answers[0])}" if is_known else shorten(verdict, _LONGEST_CASE)

        def rule(reply: dict[str, Any], known: Sequence[Any] = answers) -> Edit:
            answer = known[0] if len(known) == 1 else reply["answer"]
            return {"op": "rule", "word": reply["keyword"], "answer": answer}

        yield Question(
            f"Text: {shorten(text, _LONGEST_CASE)}\n{topic}\nWhich word of the text shows that best?",
            _form("You pick the most telling keyword of a text.", **fields),
            rule,
        )


def _examples(editor: Editor, evidence: Sequence[Evidence]) -> Iterator[tuple[str, list[Any], str]]:
    """Texts that went wrong, each with the answers that may be right for it, and with its feedback."""
    output = editor.tree.outputs[0]
    kind, search = editor.tree.types()[output], editor.search
    answers = search.labels.answer_columns(search.cases).get(output, [None] * len(search.cases))
    for item in evidence:
        inputs = item.outcome.inputs or {}
        text, answer = inputs.get(editor.texts[0]), answers[item.index]
        if isinstance(text, str):
            yield text, [answer] if kind.offers(answer) else [], item.verdict
            continue
        # An evaluator that keeps its cases to itself may still quote them.
        for line in item.verdict.splitlines()[:_MOST_CHOICES]:
            if named := [value for value in kind.values if mentions(line, as_text(value))]:
                yield line, named, ""


def _instructions(editor: Editor, evidence: Sequence[Evidence]) -> Iterator[Question]:
    if "append" not in editor.ops:
        return
    for slot in instruction_slots(editor.slots):
        prompt = f"Instruction: {clipped(slot.text, _LONGEST_SPEC)}\n\nIts mistakes:\n{_mistakes(evidence)}"
        place = {"node": slot.spot.start + 1, "name": slot.parameter.name}

        def edit(reply: dict[str, Any], place: Edit = place) -> Edit:
            op, value = (
                ("append", reply["advice"]) if "advice" in reply else ("argument", reply["instruction"])
            )
            return {"op": op, **place, "value": escaped(str(value).strip())}

        coach = "You improve instructions for an assistant."
        yield Question(
            f"{prompt}\n\nWrite one sentence of advice that prevents such mistakes.",
            _form(coach, advice=string(200)),
            edit,
        )
        yield Question(
            f"{prompt}\n\nWrite a better instruction.",
            _form(coach, instruction=string(min(len(slot.text) + 200, _LONGEST_SPEC))),
            edit,
        )


def _arguments(editor: Editor, evidence: Sequence[Evidence]) -> Iterator[Question]:
    for slot in editor.slots:
        if schema := _other_values(editor, slot):
            place = {"op": "argument", "node": slot.spot.start + 1, "name": slot.parameter.name}

            def edit(reply: dict[str, Any], place: Edit = place) -> Edit:
                return place | {"value": reply["value"]}

            line = shorten(node_line(slot.spot.node), _LONGEST_CASE)
            yield Question(
                f"{_situation(editor, evidence)}\n\nIn `{line}`, give a better `{slot.parameter}`.",
                _form("You tune a program.", value=schema),
                edit,
            )


def _other_values(editor: Editor, slot: Slot) -> Schema | None:
    parameter, now, allowed = slot.parameter, slot.value, editor.search.edits
    asks_a_model = any(other.parameter.template for other in editor.slots if other.spot is slot.spot)
    if asks_a_model:
        # Its other arguments cost a paid evaluation each, and a weak model only guesses at them.
        values = allowed.models if parameter.name == "model" else ()
    elif not allowed.parameters or now is None or now.op != "const":
        return None
    elif not parameter.type.values:
        ends = {"minimum": parameter.range.low, "maximum": parameter.range.high} if parameter.range else {}
        bounds = {name: end for name, end in ends.items() if end is not None}
        kinds = {
            "str": string(60),
            "int": {"type": "integer", **bounds},
            "float": {"type": "number", **bounds},
        }
        return kinds.get(parameter.type.name)
    else:
        values = parameter.type.values
    others = [value for value in values if now is None or value != now.value]
    return one_of(others) if others else None


def _lines(editor: Editor, evidence: Sequence[Evidence]) -> Iterator[Question]:
    search, spots = editor.search, editor.parent.spots
    present = {node_line(spot.node) for spot in spots}
    lines = [line for line in dict.fromkeys(_menu(editor)) if line not in present]
    places = [spot.start + 1 for spot in spots if spot.tree == 0 and not (spot.frozen or spot.node.children)]
    # Beside a call to a model, its prompt is worth the tokens far more often.
    if editor.parent.asks_mostly or not (search.edits.structure and lines and places):
        return
    for op in ("before", "after", "before"):
        offered = search.rng.sample(lines, min(len(lines), _MOST_CHOICES))

        def edit(reply: dict[str, Any], op: str = op) -> Edit:
            return {"op": op, "node": reply[op], "text": reply["line"]}

        choices = "\n".join(offered)
        yield Question(
            f"{_situation(editor, evidence)}\n\nAdd one of these lines, {op} a node:\n{choices}",
            _form("You improve a program by one line.", line=one_of(offered), **{op: one_of(places)}),
            edit,
        )


def _menu(editor: Editor) -> Iterator[str]:
    """Lines that read only what always has a value, and so are valid anywhere."""
    tree = editor.tree
    known = {s.name: s.type for s in (*tree.inputs, *(s for s in tree.symbols if s.default is not None))}
    written = {name: kind for name, kind in tree.types().items() if name not in {s.name for s in tree.inputs}}
    for leaf in editor.search.leaves:
        is_free = leaf.kind in ("action", "condition") and Model not in leaf.needs
        if is_free and (call := _call(leaf, known)):
            fitting = [name for name, kind in written.items() if leaf.returns and kind.accepts(leaf.returns)]
            yield from [f"{call} -> {name}" for name in fitting if leaf.kind == "action"] or [call]
    for name, kind in known.items():
        if kind.name in ("str", "list", "dict"):
            yield f"check len({name}) > 0"
        elif kind.name in ("int", "float", "bool"):
            yield f"check {name}" if kind.name == "bool" else f"check {name} > 0"
    for name in tree.outputs:
        yield from (f"set {name} = {as_json(value)}" for value in tree.types()[name].values)


def _call(leaf: Signature, known: dict[str, Type]) -> str | None:
    """A call whose required arguments are distinct symbols, by name if possible and else by type."""
    free, arguments = dict(known), []
    for parameter in (p for p in leaf.parameters if p.required):
        fitting = [name for name, kind in free.items() if parameter.type.accepts(kind)]
        if parameter.direction != "in" or not (fitting or parameter.type.values):
            return None
        value = parameter.name if parameter.name in fitting else next(iter(fitting), None)
        free.pop(value or "", None)
        arguments.append(f"{parameter.name}={value or as_json(parameter.type.values[0])}")
    return f"{leaf.kind} {leaf.name}" + (f"({', '.join(arguments)})" if arguments else "")


def _situation(editor: Editor, evidence: Sequence[Evidence]) -> str:
    task = shorten(editor.search.task, _LONGEST_CASE)
    return "\n\n".join(
        filter(None, [task, clipped(listing(editor.parent), _LONGEST_SPEC), _mistakes(evidence)])
    )


def _mistakes(evidence: Sequence[Evidence]) -> str:
    lines = []
    for item in evidence[:3]:
        shown = item.outcome.inputs if item.outcome.inputs and item.verdict else item.case
        parts = ["" if shown is None else as_text(shown), item.verdict]
        lines.append(" ".join(shorten(part, _LONGEST_CASE) for part in parts if part))
    return "\n".join(lines)
