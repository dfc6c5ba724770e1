"""The kinds of random edit. Each gives a tree's new root, or None where it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from bt_harness.spec import LEAF_KINDS, Address, Argument, Expr, Node, Signature, literal
from bt_harness.spec.bounds import can_fail
from bt_harness.spec.kinds import is_reactive
from bt_harness.spec.types import ANY, FLOAT, INT
from meta_harness.evaluation.syntax import MIRRORED, TEST_KINDS
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.mutation.numbers import is_settled, knobs_of, rounded, with_expression
from meta_harness.proposers.mutation.primitives import PrimitiveSet
from meta_harness.proposers.mutation.surgery import copy_of, group, put
from meta_harness.proposers.slots import with_argument

_OTHER_GROUP = {"sequence": "selector", "selector": "sequence", "parallel": "sequence"}
_OTHER_OPERATORS = [("<", ">"), ("<=", ">="), ("==", "!="), ("and", "or"), ("+", "-", "*"), ("in", "not in")]


@dataclass
class Site:
    """The node that an edit is made at. Where a method is given None for a node, there is no edit."""

    search: SearchView
    primitives: PrimitiveSet
    root: Node
    address: Address

    def __post_init__(self) -> None:
        self.node = self.root.at(self.address)
        self.rng = self.search.rng

    def put(self, node: Node | None) -> Node | None:
        return node and put(self.root, self.address, node)

    def beside(self, new: Node | None, kind: str = "sequence", first: float = 0.5) -> Node | None:
        """Group the node with a new one. `first` is the chance that the new one goes first."""
        if self.rng.random() < first:
            return self.put(_pair(kind, new, self.node))
        return self.put(_pair(kind, self.node, new))

    def leaf(self, node: Node) -> Signature | None:
        return self.primitives.signatures.get(node.name or "") if node.kind in LEAF_KINDS else None

    def can_fail(self, node: Node) -> bool:
        return can_fail(node, self.primitives.signatures)

    def can_run(self, node: Node) -> bool:
        leaf = self.leaf(node)
        return bool(leaf and leaf.can_run) or any(map(self.can_run, node.children))


def add_step(site: Site) -> Node | None:
    step = site.primitives.step()
    options = [("sequence", 0.5)]
    if site.can_fail(site.node):
        options.append(("selector", 0.0))
    if step and site.can_fail(step):
        options.append(("selector", 1.0))
    return site.beside(step, *site.rng.choice(options))


def add_rule(site: Site) -> Node | None:
    """If a test holds, something else is done instead."""
    return site.beside(_pair("sequence", site.primitives.test(), site.primitives.step()), "selector", 0.9)


def add_precondition(site: Site) -> Node | None:
    """Unless a test holds, something is done about it."""
    return site.beside(_pair("selector", site.primitives.test(), site.primitives.step()))


def add_guard(site: Site) -> Node | None:
    return site.beside(site.primitives.test(), site.rng.choice(("sequence", "selector")), 1)


def replace_node(site: Site) -> Node | None:
    is_test = site.node.kind in (*TEST_KINDS, "invert")
    return site.put(site.primitives.test() if is_test else site.primitives.step())


def delete(site: Site) -> Node | None:
    children = site.node.children
    if children and (not site.address or site.rng.random() < 0.4):
        return site.put(site.rng.choice(children))
    return put(site.root, site.address, None)


def wrap(site: Site) -> Node | None:
    rng, node, primitives = site.rng, site.node, site.primitives
    wrappers = []
    if node.kind not in (*TEST_KINDS, "set", "loop"):
        wrappers.append(_with("loop", max=rng.choice((2, 2, 3, 4, 5, 8))))
    if site.can_fail(node):
        wrappers += [Node("invert"), Node("optional")]
        if node.kind not in TEST_KINDS:
            wrappers.append(_with("retry", times=rng.choice((2, 3, 5)), delay=0))
    if any(outcome.error for outcome in site.search.best.outcomes[:50]) and node.kind == "action":
        handler = primitives.step()
        if handler and rng.random() < 0.5:
            return site.put(Node("try", children=(node, handler)))
        wrappers.append(_with("retry", times=3, delay=0))
    if decorator := primitives.decorator():
        wrappers.append(decorator)
    if not wrappers:
        return None
    wrapper = rng.choice(wrappers)
    if wrapper.kind == "loop" and rng.random() < 0.3 and (until := primitives.comparison()):
        wrapper = replace(wrapper, arguments=(*wrapper.arguments, Argument("until", until)))
    return site.put(wrapper.with_children((node,)))


def regroup(site: Site) -> Node | None:
    rng, node = site.rng, site.node
    if node.kind not in _OTHER_GROUP:
        return None
    forms = [replace(node, kind=_OTHER_GROUP[node.kind], arguments=())]
    if site.can_run(node) and node.kind != "parallel":
        arguments = () if is_reactive(node) else (Argument("reactive", literal(True)),)
        toggled = replace(node, arguments=arguments)
        forms += [toggled, toggled]  # Twice as likely as each other form.
        forms.append(replace(node, kind="parallel", arguments=()))
    if node.kind == "parallel":
        need = rng.randint(1, len(node.children))
        forms.append(replace(node, arguments=(Argument("need", literal(need)),)))
    if composite := site.primitives.composite():
        forms.append(composite.with_children(node.children))
    if len(node.children) > 2:
        children = node.children
        start = rng.randrange(len(children) - 1)
        pair = Node(_OTHER_GROUP[node.kind], children=children[start : start + 2])
        forms.append(node.with_children((*children[:start], pair, *children[start + 2 :])))
    return site.put(rng.choice(forms))


def move(site: Site) -> Node | None:
    rng, address = site.rng, site.address
    if not address:
        return None
    parent = site.root.at(address[:-1])
    if len(parent.children) > 1 and rng.random() < 0.7:
        children = list(parent.children)
        children.insert(rng.randrange(len(children)), children.pop(address[-1]))
        return site.root.replaced(address[:-1], parent.with_children(tuple(children)))
    rest = put(site.root, address, None)
    if rest is None:
        return None
    there = Site(site.search, site.primitives, rest, rng.choice(list(rest.walk()))[0])
    return there.beside(site.node, rng.choice(("sequence", "selector")))


def cross(site: Site) -> Node | None:
    """Takes a part of another spec, or of this one."""
    rng = site.rng
    donor = site.root if rng.random() < 0.3 else rng.choice(site.search.parent().spec.trees).root
    parts = [node for _, node in donor.walk()]
    part = copy_of(rng.choice([node for node in parts if node.children] or parts))
    if rng.random() < 0.4:
        return site.put(part)
    return site.beside(part, "selector" if site.can_fail(part) and rng.random() < 0.6 else "sequence")


def change_argument(site: Site) -> Node | None:
    rng, node, primitives = site.rng, site.node, site.primitives
    if leaf := site.leaf(node):
        choices = []
        for position, parameter in enumerate(leaf.parameters):
            if parameter.template or is_settled(leaf, parameter.name, node):
                continue
            if parameter.required or parameter.type.values or parameter.range or node.option(parameter.name):
                choices.append((position, parameter))
        if not choices:
            return None
        position, parameter = rng.choice(choices)
        value = primitives.value(parameter, position)
        return site.put(with_argument(node, parameter.name, position, value)) if value else None
    if node.kind == "set" and node.expr and node.expr.op == "const":
        value = primitives.constant(primitives.types.get(node.targets[0], ANY))
        return site.put(replace(node, expr=value)) if value else None
    return None


def change_expression(site: Site) -> Node | None:
    rng, node, primitives = site.rng, site.node, site.primitives
    if node.kind not in ("check", "set") or node.expr is None:
        return None
    path: tuple[int, ...] = (0,)
    expr = node.expr
    while expr.op in ("and", "or", "+", "-") and rng.random() < 0.6:
        index = rng.randrange(len(expr.operands))
        path += (index,)
        expr = expr.operands[index]
    family = next((ops for ops in _OTHER_OPERATORS if expr.op in ops), ())
    forms = [Expr(op, expr.operands) for op in family if op != expr.op]
    if expr.op in MIRRORED:
        left, right = expr.operands
        forms += [Expr(expr.op, (primitives.with_term(left), right))] * 3
    elif expr.op in ("and", "or", "+", "-"):
        forms += expr.operands
    if node.kind == "set" and primitives.types.get(node.targets[0]) in (INT, FLOAT):
        forms.append(primitives.with_term(expr))
    return site.put(with_expression(node, path, rng.choice(forms))) if forms else None


def nudge(site: Site) -> Node | None:
    rng, primitives = site.rng, site.primitives
    knobs = list(knobs_of(site.node, primitives.signatures, primitives.types, primitives.spread_of))
    if not knobs:
        return None
    knob = rng.choice(knobs)
    step = knob.span * rng.choice((0.003, 0.03, 0.1, 0.1, 0.3, 0.3, 2)) * rng.gauss(0, 1)
    if knob.whole:  # So that rounding does not undo it.
        step += 0.5 if step > 0 else -0.5
    value = rounded(knob.value + step, abs(step) * 5, knob.whole, knob.bounds)
    return site.put(knob.turned(site.node, value))


def _pair(kind: str, first: Node | None, second: Node | None) -> Node | None:
    return group(kind, first, second) if first and second else None


def _with(kind: str, **options: float) -> Node:
    return Node(kind, arguments=tuple(Argument(name, literal(value)) for name, value in options.items()))


Operator = Callable[[Site], Node | None]
STRUCTURAL: list[Operator] = [
    add_step,
    add_rule,
    add_precondition,
    add_guard,
    replace_node,
    delete,
    wrap,
    regroup,
    move,
    cross,
    change_expression,
]
PARAMETRIC: list[Operator] = [change_argument, nudge]
