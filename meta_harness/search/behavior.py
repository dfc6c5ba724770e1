"""A fingerprint of what a tree does in one pass, shared by trees that are only written differently.

A pass is unfolded into a decision diagram. A test is taken to keep its answer until something acts.
"""

from __future__ import annotations

from collections.abc import Mapping

from bt_harness.spec import Node, Signature, Spec
from bt_harness.spec.bounds import most_passes
from bt_harness.spec.kinds import is_reactive

_SUCCESS, _FAILURE = 1, 0
_MOST_UNROLLED = 8
_MOST_STEPS = 2000


def fingerprint(spec: Spec, signatures: Mapping[str, Signature]) -> int:
    """A number that is the same for two specs only if they must behave the same."""
    diagram = _Diagram(signatures)
    passes = [diagram.of(tree.root, _SUCCESS, _FAILURE) for tree in spec.trees]
    return hash((*passes, spec.functions, *(tree.symbols for tree in spec.trees)))


class _Diagram:
    """A step is known by the hash of what it does and of the steps that follow it."""

    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        self._signatures = signatures
        self._tests: dict[int, tuple[Node, int, int]] = {}
        self._known: dict[tuple[int, int, bool], int] = {}
        self._constants: dict[int, tuple[str, ...]] = {}
        self._steps = 0

    def of(self, node: Node, won: int, lost: int) -> int:
        """The first step of `node`, given the steps that follow its success and its failure."""
        kind, children = node.kind, node.children
        self._steps += 1
        if kind in ("condition", "check"):
            signature = self._signatures.get(node.name or "")
            if kind == "check" or (signature and not signature.can_run):
                return self._test(node, self._given(won, node, True), self._given(lost, node, False))
        elif kind == "set":
            return self._set(node, won)
        elif kind == "action":
            signature = self._signatures.get(node.name or "")
            if signature and not signature.can_fail:
                lost = won
        elif kind in ("sequence", "selector") and not is_reactive(node):
            for child in reversed(children):
                step = self.of(child, won, lost)
                won, lost = (step, lost) if kind == "sequence" else (won, step)
            return won if kind == "sequence" else lost
        elif kind == "branch":
            otherwise = self.of(children[2], won, lost) if len(children) > 2 else lost
            return self.of(children[0], self.of(children[1], won, lost), otherwise)
        elif kind == "invert":
            return self.of(children[0], lost, won)
        elif kind == "optional":
            return self.of(children[0], won, won)
        elif (passes := _unrolled_passes(node)) and self._steps < _MOST_STEPS:
            for _ in range(passes):
                won = self.of(children[0], won, lost)
            return won
        return hash((node, won, lost))

    def _set(self, node: Node, then: int) -> int:
        """A constant that is replaced at once by another might as well not be written."""
        is_constant = node.expr is not None and node.expr.is_literal
        if is_constant and self._constants.get(then) == node.targets:
            return then
        step = hash((node, then))
        if is_constant:
            self._constants[step] = node.targets
        return step

    def _test(self, test: Node, yes: int, no: int) -> int:
        if yes == no:
            return yes
        step = hash((test, yes, no))
        self._tests[step] = test, yes, no
        return step

    def _given(self, step: int, test: Node, answer: bool) -> int:
        if step not in self._tests or len(self._known) > _MOST_STEPS:
            return step
        key = step, hash(test), answer
        if key not in self._known:
            asked, yes, no = self._tests[step]
            if asked == test:
                self._known[key] = yes if answer else no
            else:
                self._known[key] = self._test(
                    asked, self._given(yes, test, answer), self._given(no, test, answer)
                )
        return self._known[key]


def _unrolled_passes(node: Node) -> int:
    if node.kind != "loop" or len(node.arguments) != 1:
        return 0
    passes = most_passes(node, {}) or 0
    return passes if passes <= _MOST_UNROLLED else 0
