"""What can be learned of an edit for nothing, before any evaluation is paid for."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter
from typing import Any, NamedTuple

import trio

from bt_harness import Harness, HarnessError, InputError, NodeContext, Result, SpecError
from bt_harness.leaves.examples import example_turns
from bt_harness.runtime import Registry
from bt_harness.spec import Function, Node, Spec, node_line, parse_bt_spec
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_json, as_text
from meta_harness.datasets.fields import field_at, scalars_in
from meta_harness.evaluation.coverage import spots_of
from meta_harness.proposers.reflection.edits import Editor
from meta_harness.proposers.reflection.evidence import Evidence
from meta_harness.proposers.slots import slots_of

_LONG_PROMPT = 1500
_TABLE_OF_TEXTS, _TABLE_OF_NUMBERS, _QUOTED_WORDS = 3, 5, 4
_MOST_CASES, _MOST_SECONDS, _SHOWN = 300, 30, 5
_TOLERATED_SHARE = 0.05


async def vetted(editor: Editor, evidence: Evidence, edits: Any) -> Spec:
    """The edited spec. Raises `SpecError` if the search would refuse it, or it breaks a rule of ours."""
    search, parent = evidence.search, evidence.parent.spec
    # An edit may embed the training cases, which would hold up every model call on this loop.
    spec = await trio.to_thread.run_sync(editor.apply, edits, abandon_on_cancel=True)
    for function in set(spec.functions) - set(parent.functions):
        if not search.edits.code:
            raise SpecError("this search may not write functions")
        if function.name in search.library.signatures:
            raise SpecError(f"there is a leaf named '{function.name}' already; rename the function")
    parse_bt_spec(str(spec))  # The parser holds what JSON brought to the language's limits.
    spec = search.admit(spec)
    slots = slots_of(spec, spots_of(spec), search.library)
    try:
        for slot in slots:
            example_turns(slot.text if slot.takes_examples else None, None)
    except InputError as error:
        raise SpecError(error.message) from None
    if not any(edit["op"] == "patch" for edit in edits):
        _refuse_rewritten_prompts(spec, evidence)
    if spec.functions != parent.functions:
        _refuse_tables(spec, evidence)
    return spec


def _refuse_rewritten_prompts(spec: Spec, evidence: Evidence) -> None:
    """Few cases reach each rule of a long policy, so no score would show that most of it was lost."""
    search, parent = evidence.search, evidence.parent
    written = "\n".join(slot.text for slot in slots_of(spec, spots_of(spec), search.library))
    calls = {(spot.node.name, spot.node.targets) for spot in spots_of(spec)}
    for slot in slots_of(parent.spec, parent.spots, search.library):
        node = slot.spot.node
        if len(slot.text) > _LONG_PROMPT and not slot.takes_examples and (node.name, node.targets) in calls:
            sentences = re.split(r"\s*\n\s*|(?<=[.!?])\s+", slot.text.strip())
            if 2 * sum(len(sentence) for sentence in sentences if sentence in written) < len(slot.text):
                raise SpecError(f"this loses most of the long prompt of node {slot.spot.start + 1}; patch it")


def _refuse_tables(spec: Spec, evidence: Evidence) -> None:
    """A table of general knowledge, such as the months, has many keys that single out no training case."""
    answer_paths = set(evidence.search.labels.answers.values())
    inputs, answers = Counter[Any](), set[Any]()
    for case in {evidence.content(index): case for index, case in enumerate(evidence.cases)}.values():
        scalars = [(path, _normal(value)) for path, value in scalars_in(case)]
        inputs.update({value for path, value in scalars if path not in answer_paths})
        answers.update(value for path, value in scalars if path in answer_paths)
    own = {key for function in evidence.search.base.spec.functions for key in _keys(function)}
    keys = {key for function in spec.functions for key in _keys(function)} - own
    texts = [text for text in inputs if isinstance(text, str)]
    phrases = [key for key in keys - answers if isinstance(key, str) and len(key.split()) >= _QUOTED_WORDS]
    quoted = [phrase for phrase in phrases if sum(inputs[text] for text in texts if phrase in text) == 1]
    tables: list[list[Any]] = [quoted] if len(quoted) >= _TABLE_OF_TEXTS else []
    for kind, fewest in [(str, _TABLE_OF_TEXTS), (int | float, _TABLE_OF_NUMBERS)]:
        alike = [key for key in keys if isinstance(key, kind) and (key in inputs or key not in answers)]
        singling_out = [key for key in alike if inputs[key] == 1]
        if len(singling_out) >= fewest and 2 * len(singling_out) >= len(alike):
            tables.append(singling_out)
    for table in tables:
        named = shorten(as_json(sorted(table)), 200)
        raise SpecError(f"this code is a table of training cases ({named}); state the rule that they follow")


def _keys(function: Function) -> Iterator[Any]:
    """Its strings, and the numbers that it lists or tests for equality."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(function.text)))
    for node in nodes:
        is_lookup = isinstance(node, ast.Dict | ast.Set | ast.List | ast.Tuple | ast.MatchValue)
        is_lookup |= isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.Constant) and (is_lookup or isinstance(part.value, str)):
                yield _normal(part.value)


def _normal(value: Any) -> Any:
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


class Report(NamedTuple):
    text: str = ""
    is_doubtful: bool = False
    """It gives many answers that its parent did not, and that differ from the cases' own."""


async def dry_run(spec: Spec, evidence: Evidence) -> Report:
    """Run a spec's code and rules on the training cases, calling no model and nothing that has an effect.

    Raises `SpecError` if it meets an error that its parent does not.
    """
    labels, answered, wrong = evidence.search.labels, 0, []
    try:
        new, old = (_Replay(each, evidence) for each in (spec, evidence.parent.spec))
    except HarnessError:
        return Report()
    paths = {name: path for name, path in labels.answers.items() if name not in labels.guessed}
    cases = range(min(len(evidence.cases), _MOST_CASES))
    with trio.move_on_after(_MOST_SECONDS):
        for case in cases:
            if (result := await new.run(case)) is None:
                continue
            if result.error and not ((before := await old.run(case)) and before.error):
                raise SpecError(
                    f"it raises on a training case: {result.error.message}\n{evidence.text(case, 600)}"
                )
            right = {name: field_at(evidence.cases[case], path) for name, path in paths.items()}
            if right and result.outputs and not new.has_replayed:
                answered += 1
                is_wrong = any(_differs(result.outputs.get(name), value) for name, value in right.items())
                before = await old.run(case) if is_wrong else None
                if is_wrong and not (before and not old.has_replayed and before.outputs == result.outputs):
                    wrong.append(
                        f"{evidence.text(case, 600).splitlines()[0]}\n  It gives {as_json(result.outputs)}"
                    )
    if not answered:
        return Report()
    summary = f"With no model it answers {answered} of {len(cases)} cases, and {len(wrong)} newly wrongly."
    return Report("\n".join([summary, *wrong[:_SHOWN]]), len(wrong) > _TOLERATED_SHARE * answered)


def _differs(given: Any, right: Any) -> bool:
    return right is not None and given != right and _normal(as_text(given)) != _normal(as_text(right))


class _Replay:
    """A spec in which each leaf that is not pure gives what it gave the parent, if that was recorded."""

    def __init__(self, spec: Spec, evidence: Evidence) -> None:
        self._evidence, self._recorded = evidence, dict[str, Any]()
        self.has_replayed = self._is_lost = False
        self._calls = {(spot.node.name, spot.node.targets) for spot in evidence.parent.spots}
        real: Any = evidence.search.library
        library = Registry()
        library.records, library.models, library.specs = real.records, real.models, real.specs
        slots = ((Parameter("node", Parameter.POSITIONAL_ONLY), NodeContext),)
        for name, leaf in real.leaves.items():
            if leaf.signature.kind in ("action", "condition") and not leaf.signature.pure:
                plain = {"is_async": False, "is_stateful": False, "returns_bool": False, "loop": None}
                signature = replace(leaf.signature, needs=())
                leaf = replace(leaf, signature=signature, function=self._stand_in, slots=slots, **plain)
            library.leaves[name], library.signatures[name] = leaf, leaf.signature
        self._harness = Harness(spec, library)

    async def run(self, case: int) -> Result | None:
        """None if the case's inputs are not known, or the run came to a leaf whose answer is not."""
        evaluation, labels = self._evidence.evaluations.get(case), self._evidence.search.labels
        inputs = {name: field_at(self._evidence.cases[case], path) for name, path in labels.inputs.items()}
        inputs = (evaluation and evaluation.inputs) or inputs
        self._recorded = (evaluation and evaluation.symbols) or {}
        self.has_replayed = self._is_lost = False
        with suppress(HarnessError):
            result = await self._harness.arun(inputs) if inputs else None
            return None if self._is_lost else result
        return None

    def _stand_in(self, context: NodeContext) -> Any:
        node: Node = context.node
        self.has_replayed = True
        if (node.name, node.targets) in self._calls and node.targets and node.targets[0] in self._recorded:
            with suppress(InputError):
                return context.convert_result(self._recorded[node.targets[0]])
        self._is_lost = True
        raise LookupError(f"`{node_line(node)}` was not recorded")
