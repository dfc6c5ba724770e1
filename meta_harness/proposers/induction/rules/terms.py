"""Trees of tests and answers that know, as bitmasks, what they do on every case."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from bt_harness.spec.model import Address, Expr, Node

OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Test(NamedTuple):
    """A condition or check, and the cases on which it succeeds."""

    node: Node
    holds: int


Test.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it wherever it is imported.


class RuleAnswer(NamedTuple):
    """A node that always succeeds, and the cases on which it is right."""

    node: Node
    right: int


class Term(NamedTuple):
    """A guard, which only tests, or a decision, which has given one answer whenever it succeeds.

    A decision is an answer, a sequence of guards that ends in a decision, or a selector of decisions.
    """

    kind: str  # test, answer, invert, sequence or selector
    holds: int
    size: int
    doubt: float = 0  # Charged like nodes, but not held against the size limit.
    decides: bool = False
    right: int = 0
    total: bool = False  # It succeeds on any case, seen or not.
    is_check: bool = False  # It can be written as one expression.
    parts: tuple[Term, ...] = ()
    node: Node | None = None

    def walk(self, address: Address = ()) -> Iterator[tuple[Address, Term]]:
        yield address, self
        for index, part in enumerate(self.parts):
            yield from part.walk((*address, index))

    def reaching(self, address: Address) -> int:
        """The cases on which the decision at `address` is tried."""
        term, cases = self, self.holds
        for index in address:
            for part in term.parts[:index]:
                cases &= part.holds if term.kind == "sequence" else ~part.holds
            term = term.parts[index]
        return cases

    def replaced(self, address: Address, new: Term | None) -> Term | None:
        """A copy with `new` at `address`. None removes a term, and with it whatever only served it."""
        if not address:
            return new
        index, parts = address[0], self.parts
        part = parts[index].replaced(address[1:], new)
        if self.kind == "invert":
            return part and invert(part)
        if part is None and self.kind == "sequence" and parts[index].decides:
            return None
        kept = (*parts[:index], part, *parts[index + 1 :]) if part else parts[:index] + parts[index + 1 :]
        return sequence(*kept) if self.kind == "sequence" else selector(*kept)


def guard(test: Test, cases: int) -> Term:
    node = test.node
    return Term("test", test.holds & cases, node.size, _doubt(node), is_check=node.kind == "check", node=node)


def _doubt(test: Node) -> float:
    """Phrases and fitted weights have more ways to fit by luck, and the shortest words seldom mean much."""
    doubt: float = sum(part.op == "*" for part in test.expr.walk()) if test.expr else 0
    for text in [value.value for _, value in test.arguments if isinstance(value.value, str)]:
        if " " in text:
            doubt += 1
        elif len(text) < 4:
            doubt += 0.25
    return doubt


def decision(answer: RuleAnswer, cases: int) -> Term:
    node = answer.node
    return Term("answer", cases, node.size, decides=True, right=answer.right & cases, total=True, node=node)


def invert(term: Term) -> Term:
    if term.kind == "invert":
        return term.parts[0]
    size = term.size if term.is_check else term.size + 1
    return Term("invert", ~term.holds, size, term.doubt, is_check=term.is_check, parts=(term,))


def sequence(*terms: Term) -> Term:
    parts: list[Term] = []
    for term in terms:
        parts += term.parts if term.kind == "sequence" else (term,)
    holds = parts[0].holds
    for part in parts[1:]:
        holds &= part.holds
    return _composite("sequence", parts, holds, parts[-1].right & holds, False)


def selector(*terms: Term) -> Term:
    parts: list[Term] = []
    for term in terms:
        parts += term.parts if term.kind == "selector" else (term,)
        if term.total:
            break
    holds = right = 0
    for part in parts:
        before = holds
        holds |= part.holds
        if part.right:
            right |= part.right & (holds ^ before)
    return _composite("selector", parts, holds, right, parts[-1].total)


def _composite(kind: str, parts: list[Term], holds: int, right: int, total: bool) -> Term:
    if len(parts) == 1:
        return parts[0]
    size, doubt, is_check = 0, 0.0, True
    for part in parts:
        size += part.size
        doubt += part.doubt
        is_check = is_check and part.is_check
    # Checks merge into one expression, and a `branch` takes the place of its rule's sequence.
    if not (is_check or (total and _is_branch(parts))):
        size += 1
    return Term(kind, holds, size, doubt, parts[-1].decides, right, total, is_check, tuple(parts))


def _is_branch(rules: Sequence[Term]) -> bool:
    """Whether a selector of these is an if-else with one test."""
    if len(rules) != 2:
        return False
    *guards, then = rules[0].parts
    return then.total and (len(guards) == 1 or all(part.is_check for part in guards))


def without_lone_tests(tree: Term, cases: int) -> Term:
    """The tree without the tests that tell a single one of the `cases` that reach them from the others."""
    pruned = _supported(tree, cases)
    assert isinstance(pruned, Term)  # It ends in an answer that needs no test.
    return pruned


def _supported(term: Term, cases: int) -> Term | bool:
    """The term without lone tests, or the outcome that it then always has."""
    if term.kind == "answer":
        return term
    if term.kind == "test":
        held = (term.holds & cases).bit_count()
        failed = cases.bit_count() - held
        return term if min(held, failed) > 1 else held > failed
    if term.kind == "invert":
        inner = _supported(term.parts[0], cases)
        return not inner if isinstance(inner, bool) else invert(inner)
    is_sequence = term.kind == "sequence"
    parts = []
    for part in term.parts:
        kept = _supported(part, cases)
        if isinstance(kept, Term):
            parts.append(kept)
            cases &= kept.holds if is_sequence else ~kept.holds
        elif kept != is_sequence:
            return kept
    if not parts:
        return is_sequence
    return sequence(*parts) if is_sequence else selector(*parts)


def to_node(term: Term) -> Node:
    """The term in the spec language, at most `term.size` in size."""
    if term.node is not None:
        return term.node
    nodes = [to_node(part) for part in term.parts]
    if term.kind == "invert":
        return inverted(nodes[0])
    if term.total and _is_branch(term.parts):
        return Node("branch", children=(*nodes[0].children, nodes[1]))
    if term.total and (switch := _as_switch(nodes)):
        return switch
    return joined(term.kind, nodes)


def inverted(node: Node) -> Node:
    """The smallest node that succeeds where this one fails."""
    if node.kind == "invert":
        return node.children[0]
    if node.kind != "check" or node.expr is None:
        return Node("invert", children=(node,))
    if node.expr.op in OPPOSITES:
        return Node("check", expr=Expr(OPPOSITES[node.expr.op], node.expr.operands))
    return Node("check", expr=node.expr.operands[0] if node.expr.op == "not" else Expr("not", (node.expr,)))


def joined(kind: str, nodes: Iterable[Node]) -> Node:
    """A sequence or selector, with neighboring checks merged into one."""
    op = "and" if kind == "sequence" else "or"
    children: list[Node] = []
    for node in nodes:
        if children and children[-1].kind == node.kind == "check":
            both = children.pop().expressions() + node.expressions()
            operands = tuple(o for expr in both for o in (expr.operands if expr.op == op else (expr,)))
            node = Node("check", expr=Expr(op, operands))
        children.append(node)
    return children[0] if len(children) == 1 else Node(kind, children=tuple(children))


def _as_switch(rules: list[Node]) -> Node | None:
    """A switch for a selector whose first rules each compare one subject with a value."""

    def compared(rule: Node) -> tuple[Expr, ...]:
        test = rule.children[0] if rule.kind == "sequence" and len(rule.children) == 2 else rule
        equality = test.expr if test.kind == "check" else None
        if equality and equality.op == "==" and equality.operands[1].op == "const":
            return equality.operands
        return ()

    subject = compared(rules[0])[:1]
    leading = list(takewhile(lambda rule: subject and compared(rule)[:1] == subject, rules[:-1]))
    cases = [Node("case", expr=compared(rule)[1], children=rule.children[1:]) for rule in leading]
    if len(cases) < 3 or len({case.expressions()[0].value for case in cases}) < len(cases):
        return None
    default = Node("default", children=(joined("selector", rules[len(cases) :]),))
    return Node("switch", expr=subject[0], children=(*cases, default))
