"""What `Edits` allows, and what no candidate may change: its ports, its models and its number of calls."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from bt_harness.spec import KINDS, LEAF_KINDS, Catalog, Expr, Node, Signature, Spec, print_expr
from bt_harness.spec.bounds import most_model_calls
from bt_harness.spec.messages import fail
from bt_harness.spec.signatures import bind
from meta_harness.config import Edits
from meta_harness.evaluation.coverage import Spot, spots_of

MOST_NODES, MOST_CALLS, TIMES_THE_BASE = 1000, 100, 10
"""A candidate's nodes, and its calls of models in a run: this many, or so many times the base spec's."""


class _Parts(NamedTuple):
    """A node, as `Edits` sees it. `call` says what it is, and with `shape` makes up its structure."""

    call: tuple[object, ...]
    shape: tuple[object, ...]
    parameters: dict[str, object]
    prompts: dict[str, object]


class EditLimits:
    """The limits for the edits of one base spec."""

    def __init__(self, base: Spec, library: Catalog, edits: Edits, max_nodes: int | None) -> None:
        self._base, self._library, self._edits, self._max_nodes = base, library, edits, max_nodes
        spots = spots_of(base)
        named = [self._model_of(spot.node) for spot in spots]
        self._models = {*edits.models, *(model.value for model in named if model)}
        self._parts = [self._parts_of(spot.node) for spot in spots]
        self._kinds = Counter(spot.node.kind for spot in spots)
        self._most_calls = max(MOST_CALLS, TIMES_THE_BASE * most_model_calls(base, library))

    def check_size(self, spec: Spec) -> None:
        """Raise `SpecError` if it is too large. A base spec that is over the limit may shrink toward it."""
        if self._max_nodes is not None and spec.size > max(self._max_nodes, self._base.size - 1):
            fail(spec.entry.source, f"it has {spec.size} nodes, and max_nodes is {self._max_nodes}")
        most = max(MOST_NODES, TIMES_THE_BASE * self._base.size)
        if self._max_nodes is None and spec.size > most:
            fail(spec.entry.source, f"it has {spec.size} nodes; give max_nodes to allow more than {most}")

    def check(self, spec: Spec, spots: list[Spot], calls_models: bool) -> None:
        """Raise `SpecError` if a checked spec passes any other limit."""
        entry, base, edits = spec.entry, self._base.entry, self._edits
        if entry.inputs != base.inputs or entry.outputs != base.outputs or self._retypes_outputs(spec):
            fail(entry.source, "the tree's inputs and outputs must stay as they are, with their types")
        if not edits.code and not set(spec.functions) <= set(self._base.functions):
            fail(entry.source, "functions may not be written or changed in this search")
        if calls_models:
            self._check_models(spec, spots)
        if edits.nodes is not None:
            for kind in Counter(spot.node.kind for spot in spots) - self._kinds:
                comes_with_a_switch = kind in ("case", "default") and "switch" in edits.nodes
                if kind not in edits.nodes and not comes_with_a_switch:
                    fail(entry.source, f"no `{kind}` may be added; only {', '.join(edits.nodes) or 'none'}")
        if not (edits.structure and edits.parameters and edits.prompts):
            self._check_parts(spots)

    def _retypes_outputs(self, spec: Spec) -> bool:
        entry, base = spec.entry, self._base.entry
        if entry.symbols is base.symbols:
            return False
        return any(entry.types()[name] != base.types()[name] for name in base.outputs)

    def _check_models(self, spec: Spec, spots: list[Spot]) -> None:
        for spot in spots:
            model = self._model_of(spot.node)
            if model and (model.op != "const" or model.value not in (None, *self._models)):
                allowed = ", ".join(sorted(map(str, self._models))) or "none"
                message = f"the model {print_expr(model)} is not among those allowed ({allowed})"
                fail(spot.node.source, message)
        calls = most_model_calls(spec, self._library)
        if calls > self._most_calls:
            how = "without end, under a reactive node" if calls == math.inf else f"{calls:,.0f} times"
            fail(spec.entry.source, f"one run could call a model {how}; the limit is {self._most_calls:,.0f}")

    def _signature(self, node: Node) -> Signature | None:
        return self._library.signatures.get(str(node.name)) if node.kind in LEAF_KINDS else None

    def _model_of(self, node: Node) -> Expr | None:
        signature = self._signature(node)
        if signature is None or not signature.calls_model:
            return None
        bound = bind(node, signature.parameters, signature.name)
        return next((value for parameter, value in bound.items() if parameter.name == "model"), None)

    def _check_parts(self, spots: list[Spot]) -> None:
        edits = self._edits
        parts = [self._parts_of(spot.node) for spot in spots]
        structure = [(new.call, new.shape) for new in parts]
        if not edits.structure and structure != [(old.call, old.shape) for old in self._parts]:
            fail(spots[0].node.source, "the structure may not be edited; change only arguments and numbers")
        for index, new in enumerate(parts):
            if edits.structure:
                # A new node takes the values that its like has in the base spec, if that has any.
                peers = [old for old in self._parts if old.call == new.call]
            else:
                peers = [self._parts[index]]
            if not edits.parameters and peers and new.parameters not in [old.parameters for old in peers]:
                fail(spots[index].node.source, "the parameters may not be edited")
            allowed_prompts = [old.prompts for old in peers] if peers else [{}]
            if not edits.prompts and new.prompts not in allowed_prompts:
                fail(spots[index].node.source, "the prompts may not be edited")

    def _parts_of(self, node: Node) -> _Parts:
        signature = self._signature(node)
        declared = signature.parameters if signature else KINDS[node.kind].options
        parameters: dict[str, object] = {}
        prompts: dict[str, object] = {}
        if declared is None:
            parameters |= {name or str(index): value for index, (name, value) in enumerate(node.arguments)}
        else:
            for parameter, value in bind(node, declared, node.kind).items():
                if parameter.template:
                    prompts[parameter.name] = value
                elif parameter.name != "model" or not (signature and signature.calls_model):
                    parameters[parameter.name] = value
        terms = list(node.expr.walk()) if node.expr else []
        if constants := [term.value for term in terms if term.op == "const"]:
            parameters[""] = constants
        operators = [(term.op, None if term.op == "const" else term.value) for term in terms]
        call = node.kind, node.name, *operators
        shape = node.targets, len(node.children)
        return _Parts(call, shape, parameters, prompts)
