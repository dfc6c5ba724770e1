"""A first spec, from the task alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from bt_harness import Library
from bt_harness.errors import SearchError, SpecError
from bt_harness.models import Model
from bt_harness.models.answers import object_schema
from bt_harness.spec import (
    Argument,
    Catalog,
    Node,
    Signature,
    Spec,
    Symbol,
    Tree,
    check_spec,
    literal,
    parse_bt_spec,
    variable,
)
from bt_harness.spec.types import STR
from meta_harness.proposers.reflection.language import language
from meta_harness.proposers.reflection.replies import Conversation, Form, Specs, one_of, string, unwrapped
from meta_harness.proposers.slots import escaped

_LONGEST_SPEC = 1900
_EXTERNS = "Declare any other leaf above the tree, as in `extern action fetch(url: str) -> str`."


async def first_spec(model: Model, task: str, catalog: Catalog, *, leaves: Sequence[Signature]) -> Spec:
    """The model writes a spec, with one repair. If it cannot, it fills in a form from which one is built."""
    builtins = Library().signatures
    own = [leaf for leaf in leaves if builtins.get(leaf.name) != leaf]
    if not own and "llm" in catalog.signatures:
        leaves = list({leaf.name: leaf for leaf in [*leaves, catalog.signatures["llm"]]}.values())
    offered = Catalog({leaf.name: leaf for leaf in leaves}, catalog.records, catalog.specs)
    system = f"You write a short spec for a task.\n\n{language(catalog, leaves)}"
    form = Form(
        object_schema(spec=string(_LONGEST_SPEC)),
        ("" if own else f"{_EXTERNS}\n") + 'Reply with only JSON: {"spec": "the whole spec"}.',
        object_schema(spec=string()),
    )
    conversation, message, problem = (
        Conversation(model, system, form),
        f"Task: {task}",
        "its reply held no spec",
    )
    for _ in ("the spec", "one repair"):
        if (reply := await conversation.say(message)) is None:
            break
        try:
            spec = parse_bt_spec(reply[-1] if isinstance(reply, Specs) else unwrapped(reply["spec"]))
            if own and spec.externs:
                raise SpecError("only the listed leaves exist; remove the `extern` lines")
            check_spec(spec, offered)
            return spec
        except SpecError as error:
            problem = f"line {error.line}: {error.message}"
            message = f"That was rejected: {problem}. Send it again, corrected."
    steps = {leaf.name: leaf for leaf in own if leaf.kind in ("action", "condition")}
    try:
        if tree := await (_chain(model, task, steps) if steps else _one_prompt(model, task)):
            check_spec(Spec((tree,)), offered)
            return Spec((tree,))
    except SpecError as error:
        problem = error.message
    raise SearchError(f"{model.name} wrote no valid first spec ({problem}); give a base spec")


async def _filled(model: Model, wording: str, prompt: str, **fields: dict[str, Any]) -> dict[str, Any] | None:
    form = Form(object_schema(**fields), f"{wording} Reply in JSON, with the keys {', '.join(fields)}.")
    reply = await Conversation(model, "", form).say(prompt)
    return reply if isinstance(reply, dict) else None


async def _one_prompt(model: Model, task: str) -> Tree | None:
    wording = "Give a short name to a program for this task, and write the instruction for its assistant."
    reply = await _filled(model, wording, f"Task: {task}", name=string(40), instruction=string(400))
    if reply is None:
        return None
    system = literal(escaped(reply["instruction"].strip() or task))
    arguments = Argument(None, literal("{request}")), Argument("system", system)
    root = Node("action", "llm", arguments, targets=("answer",))
    return Tree(
        _tree_name(reply["name"]), (Symbol("request", STR),), ("answer",), (Symbol("answer", STR),), root
    )


async def _chain(model: Model, task: str, leaves: dict[str, Signature]) -> Tree | None:
    """Leaves in the order that the model chose. An argument is the latest result of its type, or an input."""
    reply = await _filled(
        model,
        "Give a short name to a program for this task, and list its steps in order.",
        "\n".join([f"Task: {task}", "Steps:", *(f"{name}: {leaf.doc}" for name, leaf in leaves.items())]),
        name=string(40),
        steps={"type": "array", "items": one_of(leaves), "minItems": 1, "maxItems": 6},
    )
    if reply is None:
        return None
    inputs: dict[str, Symbol] = {}
    results: list[Symbol] = []
    ports: list[Symbol] = []
    nodes = []
    for leaf in (leaves[name] for name in dict.fromkeys(reply["steps"])):
        arguments, unused = [], list(results)
        for parameter in (p for p in leaf.parameters if p.required):
            fresh = Symbol(f"{_word(leaf.name)}_{parameter.name}", parameter.type)
            source = next((s for s in reversed(unused) if s.type == parameter.type), None)
            if parameter.direction != "in":
                ports.append(source := fresh)
            elif source:
                unused.remove(source)
            else:
                source = inputs.setdefault(parameter.name, Symbol(parameter.name, parameter.type))
                source = source if source.type == parameter.type else inputs.setdefault(fresh.name, fresh)
            arguments.append(Argument(parameter.name, variable(source.name)))
        gives = leaf.kind == "action" and leaf.returns
        results += [Symbol(f"{_word(leaf.name)}_result", gives)] if gives else []
        nodes.append(
            Node(leaf.kind, leaf.name, tuple(arguments), targets=(results[-1].name,) if gives else ())
        )
    root = nodes[0] if len(nodes) == 1 else Node("sequence", children=tuple(nodes))
    outputs = tuple(symbol.name for symbol in results[-1:])
    return Tree(_tree_name(reply["name"]), tuple(inputs.values()), outputs, (*results, *ports), root)


def _word(text: str) -> str:
    return "_".join(re.findall(r"[a-z][a-z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def _tree_name(text: str) -> str:
    """A short word may be one that the language reserves."""
    word = _word(text)
    return word if len(word) > len("false") else f"do_{word or 'task'}"
