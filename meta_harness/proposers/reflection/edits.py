"""The typed edits that a model may ask for, and how they change a spec. Nodes go by their numbers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

from bt_harness.errors import InputError, SpecError
from bt_harness.leaves.examples import example_turns
from bt_harness.models.answers import object_schema
from bt_harness.spec import Argument, Node, Spec, Symbol, literal, parse_bt_spec, variable
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.coverage import Spot, children_of
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.reflection.replies import Form, Schema, one_of, string, unwrapped
from meta_harness.proposers.slots import Slot, holes, slots_of
from meta_harness.search.candidate import Candidate

Edit = dict[str, Any]

MOST_EDITS = 4
# For each kind of edit: its fields, and what it does.
OPS = {
    "argument": ("node name value", "sets an argument of a leaf, such as a prompt"),
    "append": ("node name value", "adds text to the end of a prompt"),
    "rule": ("word answer", "gives this answer at once when the input holds this word or phrase"),
    "replace": ("node text", "puts nodes in place of a node and its children"),
    "before": ("node text", "inserts nodes before a node"),
    "after": ("node text", "inserts nodes after a node"),
    "wrap": ("node text", "makes a node the last child of a new one"),
    "remove": ("node", "removes a node and its children"),
    "rewrite": ("text", "replaces the whole spec"),
}
_TYPES: dict[str, Any] = {
    "node": int,
    "name": str,
    "text": str,
    "word": str,
    "value": object,
    "answer": object,
}
_WRITTEN = ("replace", "before", "after")
_LONGEST_BRIEF_TEXT = 800
_GROUPS = ("sequence", "selector", "parallel", "switch")


class Editor:
    """Applies edits to one candidate. What is wrong with an edit comes out as a `SpecError`."""

    def __init__(self, search: SearchView, parent: Candidate) -> None:
        self.search, self.parent, self.tree = search, parent, parent.spec.entry
        self.slots = slots_of(parent.spec, parent.spots, search.library)
        self.texts = [symbol.name for symbol in self.tree.inputs if symbol.type.name == "str"]

    @property
    def ops(self) -> list[str]:
        """The kinds of edit that this spec and this search leave room for."""
        allowed = self.search.edits
        absent = {
            "argument": not self.slots,
            "append": not (allowed.prompts and any(slot.is_prompt for slot in self.slots)),
            "rule": not (
                allowed.structure
                and self.texts
                and len(self.tree.outputs) == 1
                and self.tree.types()[self.tree.outputs[0]].values
                and any(leaf.name == "mentions" and leaf.pure for leaf in self.search.leaves)
            ),
            # A constant in a check is a parameter too, and only this reaches it.
            "replace": False,
        }
        return [op for op in OPS if not absent.get(op, not allowed.structure)]

    def form(self, brief: bool) -> Form:
        """A `brief` form takes only edits that are written in the language, and few and short ones."""
        ops = [op for op in self.ops if op in _WRITTEN or not brief]
        most = 2 if brief else MOST_EDITS
        fields: dict[str, Schema] = {
            "node": {"type": "integer"},
            "name": string(),
            "word": string(),
            "text": string(_LONGEST_BRIEF_TEXT if brief else None),
            "value": {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null")]},
        }
        if "rule" in ops:
            fields["answer"] = one_of(self.tree.types()[self.tree.outputs[0]].values)
        kinds = [object_schema(op=one_of([op]), **{f: fields[f] for f in OPS[op][0].split()}) for op in ops]
        edits = {"type": "array", "items": {"anyOf": kinds}, "minItems": 1, "maxItems": most}
        wording = [
            f'Reply with only JSON: {{"diagnosis": the cause, "edits": [1 to {most} edits]}}.',
            'Edits are tried alone and together. Each is an object with an "op" and that op\'s fields:',
            *(f"{op} ({OPS[op][0].replace(' ', ', ')}): {OPS[op][1]}" for op in ops),
            '"node" is a number from the listing. "text" is spec text, and may open with new `symbol` lines.',
        ]
        return Form(
            object_schema(diagnosis=string(200 if brief else None), edits=edits),
            "\n".join(wording),
            object_schema(edits={"type": "array", "items": {"type": "object"}}),
        )

    def apply(self, edits: Sequence[Edit]) -> Spec:
        """All numbers refer to the parent, whatever the other edits do. Untouched subtrees are shared."""
        return self._applied(map(self._checked, edits))

    def with_rules(self, rules: Iterable[tuple[Node, Node]]) -> Spec:
        """Each is a test and the answer that it gives, ahead of all that is not frozen."""
        return self._applied(starmap(self._guard, rules))

    def mentions(self, word: str) -> Node:
        arguments = Argument(None, variable(self.texts[0])), Argument("word", literal(word))
        return Node("condition", "mentions", arguments)

    def _applied(self, edits: Iterable[Edit]) -> Spec:
        spec, spots = self.parent.spec, self.parent.spots
        at: dict[int, list[Edit]] = defaultdict(list)
        for edit in edits:
            if edit["op"] == "rewrite":
                return parse_bt_spec(unwrapped(edit["text"]))
            at[edit["node"] - 1].append(edit)
        for root in [spot for spot in spots if not spot.address]:
            declared: list[Symbol] = []
            node = _single(self._rebuilt(root, at, declared), "a tree")
            if node is not root.node:
                spec = _declaring(spec.with_root(node, root.tree), root.tree, declared)
        return spec

    def _checked(self, edit: Edit) -> Edit:
        op = str(edit.get("op"))
        if op not in OPS:
            raise SpecError(f"there is no op {shorten(op)!r}; {suggest(op, self.ops)}")
        for name in OPS[op][0].split():
            if name not in edit or not isinstance(edit[name], _TYPES[name]):
                raise SpecError(f"the op {op!r} takes the fields {OPS[op][0]}; {name!r} is missing or wrong")
        if op == "rule":
            return self._rule(edit)
        if op != "rewrite" and not 1 <= edit["node"] <= len(self.parent.spots):
            raise SpecError(f"there is no node {edit['node']}; the last is {len(self.parent.spots)}")
        return edit

    def _rule(self, edit: Edit) -> Edit:
        if "rule" not in self.ops or not edit["word"].strip():
            raise SpecError("a rule needs a word, a text input and one output with listed values")
        answer = Node("set", expr=literal(edit["answer"]), targets=self.tree.outputs)
        return self._guard(self.mentions(edit["word"].strip()), answer)

    def _guard(self, test: Node, answer: Node) -> Edit:
        rule, root = Node("sequence", children=(test, answer)), self.parent.spots[0]
        if root.node.kind != "selector":
            return {"op": "guard", "node": 1, "rule": rule}
        children = children_of(root, self.parent.spots)
        frozen = [child for child in children if any(node.frozen for _, node in child.node.walk())]
        spot = frozen[-1] if frozen else children[0]
        return {"op": "after" if frozen else "before", "node": spot.start + 1, "rule": rule}

    def _rebuilt(self, spot: Spot, at: dict[int, list[Edit]], declared: list[Symbol]) -> list[Node]:
        """The nodes that stand where `spot` stood."""
        node = spot.node
        if any(spot.start < position < spot.stop for position in at):
            parts = [self._rebuilt(child, at, declared) for child in children_of(spot, self.parent.spots)]
            if node.kind not in _GROUPS:
                parts = [[_single(part, node.kind)] for part in parts if part]
            node = node.with_children(tuple(child for part in parts for child in part))
        edits = at.get(spot.start, [])
        for edit in edits:
            if edit["op"] in ("argument", "append"):
                node = self._with_argument(node, spot, edit)
        before, own, after = list[Node](), [node], list[Node]()
        guards = [edit["rule"] for edit in edits if edit["op"] == "guard"]
        for edit in edits:
            match edit["op"]:
                case "before" | "after":
                    nodes = (
                        [edit["rule"]]
                        if isinstance(edit.get("rule"), Node)
                        else _parsed(edit["text"], declared)
                    )
                    (before if edit["op"] == "before" else after).extend(nodes)
                case "replace":
                    own = _parsed(edit["text"], declared)
                case "remove":
                    own = []
                case "wrap":
                    wrapper = _single(_parsed(edit["text"], declared, hollow=True), "`wrap`")
                    own = [wrapper.with_children((*wrapper.children[:-1], _single(own, "`wrap`")))]
        nodes = [*before, *own, *after]
        if not spot.address and len(nodes) > 1 and spot.node.kind == "sequence" and own == [node]:
            nodes = [node.with_children((*before, *node.children, *after))]
        return [Node("selector", children=(*guards, _single(nodes, "a tree")))] if guards else nodes

    def _with_argument(self, node: Node, spot: Spot, edit: Edit) -> Node:
        slots = {slot.parameter.name: slot for slot in self.slots if slot.spot is spot}
        if edit["name"] not in slots:
            advice = suggest(edit["name"], slots, "" if slots else "it is frozen or no leaf; use `replace`")
            raise SpecError(f"node {edit['node']} has no argument {shorten(edit['name'])!r}; {advice}")
        slot, value = slots[edit["name"]], edit["value"]
        if edit["op"] == "append":
            if not slot.is_prompt:
                raise SpecError(f"{edit['name']!r} is not a prompt; use the op 'argument'")
            earlier = slot._replace(spot=spot._replace(node=node)).text
            value = "\n".join(filter(None, [earlier.rstrip("\n"), as_text(value)]))
        try:
            example_turns(as_text(value or "") if slot.takes_examples else None, None)
        except InputError as error:
            raise SpecError(error.message) from None
        return slot.written(node, _keeping_holes(slot, value, list(slots.values())))


def describe(edit: Edit) -> str:
    """An edit in a line, for the history."""
    fields = OPS.get(str(edit.get("op")), ("",))[0].split()
    parts = [edit.get("op"), *(edit.get(name) for name in fields if edit.get("op") != "rewrite")]
    return shorten(" ".join(" ".join(map(as_text, parts)).split()), 160)


def _keeping_holes(slot: Slot, value: Any, siblings: Sequence[Slot]) -> Any:
    """A prompt that forgets its input is valid, and learning that it is useless would cost model calls."""
    if not (slot.is_prompt and isinstance(value, str)):
        return value
    if holes(value) or any(holes(other.text) for other in siblings if other.is_prompt and other is not slot):
        return value
    return "\n".join([value, *(f"{{{name}}}" for name in dict.fromkeys(holes(slot.text)))])


def _parsed(text: str, declared: list[Symbol], hollow: bool = False) -> list[Node]:
    """Sibling nodes. With `hollow`, the last gets a stand-in for the child that it still lacks."""
    body = unwrapped(text)
    symbols = re.match(r"(?:symbol .*\n)*", body + "\n")
    assert symbols
    body = body[symbols.end() :]
    if not body.strip():
        raise SpecError("'text' holds no node; to delete one, use the op 'remove'")
    if hollow:
        indent = re.search(r"\n( +)\S", body)
        body += f"\n{indent[1] if indent else ' '}check true"
    body = re.sub(r'("""[\s\S]*?""")|\n', lambda found: found[1] or "\n  ", body)
    lines = "".join(f" {line}\n" for line in symbols[0].splitlines())
    # Only a `switch` takes cases as its children.
    holder = "switch 0" if re.match(r"(case|default)\b", body) else "sequence"
    tree = parse_bt_spec(f"tree edit\n{lines} {holder}\n  {body}").entry
    declared += tree.symbols
    return list(tree.root.children)


def _single(nodes: Sequence[Node], owner: str) -> Node:
    if not nodes:
        raise SpecError(f"{owner} needs a node, and this edit leaves none")
    return nodes[0] if len(nodes) == 1 else Node("sequence", children=tuple(nodes))


def _declaring(spec: Spec, index: int, declared: Sequence[Symbol]) -> Spec:
    tree = spec.trees[index]
    symbols = tuple({symbol.name: symbol for symbol in (*tree.symbols, *declared)}.values())
    trees = (*spec.trees[:index], replace(tree, symbols=symbols), *spec.trees[index + 1 :])
    return replace(spec, trees=trees)
