"""The spec as a model sees it, with numbered nodes, and the edits that it may ask for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bt_harness.errors import SpecError
from bt_harness.spec import (
    Node,
    Spec,
    Symbol,
    literal,
    node_line,
    parse_bt_spec,
    parse_function,
    print_expr,
    tree_line,
    unused_functions,
)
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.coverage import Spot, children_of, spots_of
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.reflection.replies import Json, outside_strings, unwrapped
from meta_harness.proposers.slots import holes, slots_of
from meta_harness.search.candidate import Candidate


class Op(NamedTuple):
    """A kind of edit. A brief prompt gives no meaning for one that `is_plain` from its name and fields."""

    fields: str
    meaning: str
    is_plain: bool = True


OPS = {
    "argument": Op("node name value", "sets an argument of a leaf; null leaves it out"),
    "append": Op("node name value", "adds text to the end of a prompt"),
    "patch": Op("node name old new", "replaces a passage that occurs once in a prompt"),
    "replace": Op("node text", "puts nodes in place of a node and its children"),
    "before": Op("node text", "inserts nodes before a node"),
    "after": Op("node text", "inserts nodes after a node"),
    "remove": Op("node", "removes a node and its children"),
    "rewrite": Op("text", "replaces the whole spec", is_plain=False),
    "function": Op("text", "adds a def, or replaces the one of that name", is_plain=False),
    "patch_function": Op("name old new", "replaces a passage that occurs once in a def"),
    "remove_function": Op("name", "removes a def"),
    "examples": Op(
        "output count",
        "shows the llm that writes this output, for each input, the most similar training cases with their "
        "answers, which often teaches a weak model more than rules do",
        is_plain=False,
    ),
}
_FIELD_TYPES: dict[str, Any] = defaultdict(lambda: str, node=int, count=int, value=object)
_GROUPS = ("sequence", "selector", "parallel", "switch")
_FOLDED_FROM = 300


class Editor:
    """Shows one candidate, and applies edits to it. What is wrong with an edit comes out as a `SpecError`."""

    def __init__(self, search: SearchView, parent: Candidate) -> None:
        self._search, self._parent = search, parent
        self.folded: dict[str, str] = {}
        """The worked examples that the listing leaves out, by what it shows in their place."""
        self._shown = {spot.start: spot.node for spot in parent.spots}
        for slot in slots_of(parent.spec, parent.spots, search.library):
            if slot.takes_examples and len(slot.text) > _FOLDED_FROM:
                mark = f"[the {len(slot.text.splitlines())} examples of node {slot.spot.start + 1}]"
                self.folded[mark] = slot.text
                self._shown[slot.spot.start] = slot.written(slot.spot.node, mark)

    def listing(self) -> str:
        spec, visits = self._parent.spec, self._parent.visits
        lines = [line for line in str(spec).splitlines() if spec.externs and line.startswith("extern ")]
        lines += [function.text + "\n" for function in spec.functions]
        held = {spot.start for spot in self._search.held_in(self._parent)}
        for spot in self._parent.spots:
            if not spot.address:
                tree = spec.trees[spot.tree]
                lines += [*tree.source.above, tree_line(tree), *map(_symbol_line, tree.symbols)]
            remarks = [*spot.node.source.above, spot.node.source.beside]
            if spot.start in held:
                remarks.append("# must stay")
            if visits and not visits & spot.bits and not spot.node.children:
                remarks.append("# never ran")
            line = "  " * len(spot.address) + node_line(self._shown[spot.start])
            lines.append("  ".join(filter(None, [f"{spot.start + 1}| {line}", *remarks])))
        return "\n".join(lines)

    def apply(self, edits: Any) -> Spec:
        """Every number refers to the listing, whatever the other edits do."""
        if not (isinstance(edits, list) and edits):
            raise SpecError('"edits" must be a list of one edit or more')
        spec, structural, retrievals = self._parent.spec, defaultdict(list), []
        for edit in map(self._checked, edits):
            if edit["op"] in ("argument", "append", "patch"):
                spec = self._with_argument(spec, edit)
            elif "function" in edit["op"]:
                spec = _with_function(spec, edit)
            elif edit["op"] == "examples":
                retrievals.append(edit)
            elif edit["op"] == "rewrite":
                structural[-1].append(edit)
            else:
                structural[edit["node"] - 1].append(edit)
        spec = self._without_unused(_Rebuilder(spec, structural, self.folded).spec())
        for edit in retrievals:
            spec = self._with_examples(spec, edit)
        return spec

    def describe(self, edit: Any) -> str:
        """An edit in a few words that hold for any spec, so without node numbers."""
        try:
            fields = OPS[self._checked(edit)["op"]].fields.split()
        except SpecError:
            return shorten(as_text(edit), 100)
        parts = [edit["op"], *(shorten(as_text(edit[name]), 100) for name in fields if name != "node")]
        if "node" in fields:
            parts.insert(1, f"`{shorten(node_line(self._shown[edit['node'] - 1]), 40)}`")
        return " ".join(" ".join(parts).split())

    def _checked(self, edit: Any) -> Json:
        op = str(edit.get("op") if isinstance(edit, dict) else edit)
        if op not in OPS or not isinstance(edit, dict):
            raise SpecError(f"there is no op {shorten(op)!r}; {suggest(op, OPS)}")
        fields = OPS[op].fields.split()
        for name in fields:
            if name not in edit or not isinstance(edit[name], _FIELD_TYPES[name]):
                raise SpecError(f"the op {op!r} takes {', '.join(fields)}; {name!r} is missing or wrong")
        if "node" in fields:
            _spot(self._parent.spots, edit["node"])
        return edit

    def _with_argument(self, spec: Spec, edit: Json) -> Spec:
        spot, name = spots_of(spec)[edit["node"] - 1], edit["name"]
        slots = {slot.parameter.name: slot for slot in slots_of(spec, [spot], self._search.library)}
        if name not in slots:
            advice = suggest(name, slots, "" if slots else "it is frozen or no leaf; use `replace`")
            raise SpecError(f"node {edit['node']} has no argument {shorten(name)!r}; {advice}")
        slot, value = slots[name], edit.get("value")
        if edit["op"] != "argument" and not slot.is_prompt:
            raise SpecError(f"{name!r} is not a prompt; use the op 'argument'")
        if edit["op"] == "append":
            value = "\n".join(filter(None, [slot.text.rstrip("\n"), as_text(value)]))
        elif edit["op"] == "patch":
            value = _patched(slot.text, edit)
        if slot.is_prompt and slot.of_own_client and isinstance(value, str):
            value = _with_own_placeholders(value, slot.text, spec.trees[spot.tree].types())
        # A prompt that forgets its input is valid, and learning that it is useless would cost model calls.
        prompts = [value if other is slot else other.text for other in slots.values() if other.is_prompt]
        if slot.is_prompt and isinstance(value, str) and not any(holes(str(text)) for text in prompts):
            value = "\n".join([value, *(f"{{{hole}}}" for hole in dict.fromkeys(holes(slot.text)))])
        return slot.put(spec, value)

    def _with_examples(self, spec: Spec, edit: Json) -> Spec:
        """It goes by the output, since the other edits may have made the node."""
        from meta_harness.proposers.fitting.retrieval import with_similar_examples

        for spot in reversed(spots_of(spec)):
            if spot.node.name == "llm" and spot.node.targets == (edit["output"],) and spot.tree == 0:
                return with_similar_examples(self._search, spec, spot, edit["count"])
        raise SpecError(f"no llm node writes an output named {shorten(edit['output'])!r}")

    def _without_unused(self, spec: Spec) -> Spec:
        """A function goes with its last caller. One that never had any is the user's own, or a mistake."""
        parent, unused = self._parent.spec, {function.name for function in unused_functions(spec)}
        for name in sorted(unused - {function.name for function in parent.functions}):
            raise SpecError(f"nothing calls the new function {name}; add a node that does")
        unused -= {function.name for function in unused_functions(parent)}
        return spec.without_functions(*unused) if unused else spec


class _Rebuilder:
    """Applies the edits that add, move and remove nodes. Untouched subtrees are shared."""

    def __init__(self, spec: Spec, edits: dict[int, list[Json]], folded: dict[str, str]) -> None:
        self._spec, self._spots, self._edits, self._folded = spec, spots_of(spec), edits, folded
        self._declared: list[Symbol] = []

    def spec(self) -> Spec:
        spec = self._spec
        if -1 in self._edits:
            written = self._parse(unwrapped(self._edits[-1][-1]["text"]))
            functions = {function.name: function for function in (*spec.functions, *written.functions)}
            return replace(written, functions=tuple(functions.values()))
        for root in [spot for spot in self._spots if not spot.address]:
            self._declared = []
            node = _single(self._rebuilt(root))
            if node is not root.node:
                tree = spec.trees[root.tree]
                symbols = {symbol.name: symbol for symbol in (*tree.symbols, *self._declared)}
                tree = replace(tree, root=node, symbols=tuple(symbols.values()))
                spec = replace(spec, trees=(*spec.trees[: root.tree], tree, *spec.trees[root.tree + 1 :]))
        return spec

    def _rebuilt(self, spot: Spot) -> list[Node]:
        """The nodes that stand where `spot` stood."""
        node = spot.node
        if any(spot.start < position < spot.stop for position in self._edits):
            parts = [self._rebuilt(child) for child in children_of(spot, self._spots)]
            if node.kind not in _GROUPS:
                parts = [[_single(part)] for part in parts if part]
            node = node.with_children(tuple(child for part in parts for child in part))
            self._spots[spot.start] = spot._replace(node=node)
        nodes: dict[str, list[Node]] = {"before": [], "replace": [node], "after": []}
        for edit in self._edits.get(spot.start, ()):
            if edit["op"] in ("before", "after"):
                nodes[edit["op"]] += self._nodes(edit["text"])
            else:
                nodes["replace"] = self._nodes(edit["text"]) if edit["op"] == "replace" else []
        return [each for part in nodes.values() for each in part]

    def _nodes(self, text: str) -> list[Node]:
        """Siblings, which may come after `symbol` lines."""
        text = unwrapped(text)
        margin = len(text) - len(text.lstrip(" "))
        text = outside_strings(rf"\n {{0,{margin}}}", "\n", text).strip()
        symbols = re.findall(r"(?:symbol .*\n+)*", text + "\n")[0]
        body = outside_strings("\n", "\n  ", text[len(symbols) :])
        if not body:
            raise SpecError("'text' holds no node; to delete one, use the op 'remove'")
        holder = "switch 0" if re.match(r"(case|default)\b", body) else "sequence"
        declarations = "".join(f" {line}\n" for line in symbols.splitlines())
        tree = self._parse(f"tree edit\n{declarations} {holder}\n  {body}").entry
        self._declared += tree.symbols
        return list(tree.root.children)

    def _parse(self, text: str) -> Spec:
        for mark, examples in self._folded.items():
            text = text.replace(f'"{mark}"', print_expr(literal(examples)))
        text = outside_strings(r"(?m:^([ \t]+)node (\d{1,9})[ \t]*(?:#.*)?$)", r'\1call "node \2"', text)
        try:
            spec = parse_bt_spec(text)
        except SpecError as error:
            line = text.split("\n")[error.line - 1 :][:1]
            raise SpecError(f"at `{shorten(''.join(line).strip())}`: {error.message}") from None
        for index, tree in enumerate(spec.trees):
            spec = spec.with_root(self._resolved(tree.root), index)
        return spec

    def _resolved(self, node: Node) -> Node:
        if node.kind == "call" and (number := re.fullmatch(r"node (\d{1,9})", str(node.name))):
            return _spot(self._spots, int(number[1])).node
        return node.with_children(tuple(map(self._resolved, node.children)))


def _with_own_placeholders(new: str, old: str, symbols: Container[str]) -> str:
    """A wrapped agent fills in its own `{name}`, so in its prompt that must not open a hole of ours."""

    def doubled(hole: re.Match[str]) -> str:
        is_ours = hole[1] in symbols and f"{{{hole[0]}}}" not in old
        return hole[0] if is_ours else f"{{{hole[0]}}}"

    return re.sub(r"(?<!\{)\{([^\W\d]\w*)(?:\.\w+)*\}", doubled, new)


def _with_function(spec: Spec, edit: Json) -> Spec:
    texts = {function.name: function.text for function in spec.functions}
    if edit["op"] != "function" and edit["name"] not in texts:
        raise SpecError(f"there is no function {shorten(edit['name'])!r}; {suggest(edit['name'], texts)}")
    if edit["op"] == "remove_function":
        return spec.without_functions(edit["name"])
    text = unwrapped(edit["text"]) if edit["op"] == "function" else _patched(texts[edit["name"]], edit)
    try:
        return spec.with_function(parse_function(text))
    except SpecError as error:
        raise SpecError(f"line {error.line} of the function: {error.message}") from None


def _patched(text: str, edit: Json) -> str:
    count = text.count(edit["old"]) if edit["old"] else 0
    if count != 1:
        raise SpecError(f"{shorten(edit['old'])!r} occurs {count} times there; 'old' must occur exactly once")
    return text.replace(edit["old"], edit["new"])


def _spot(spots: Sequence[Spot], number: int) -> Spot:
    if not 1 <= number <= len(spots):
        raise SpecError(f"there is no node {number}; the last is {len(spots)}")
    return spots[number - 1]


def _single(nodes: Sequence[Node]) -> Node:
    if not nodes:
        raise SpecError("a tree needs a node, and this edit leaves none")
    return nodes[0] if len(nodes) == 1 else Node("sequence", children=tuple(nodes))


def _symbol_line(symbol: Symbol) -> str:
    default = f" = {print_expr(symbol.default)}" if symbol.default else ""
    return f"  symbol {symbol.name}: {symbol.type}{default}"
