"""Every path through a spec at once, with no leaf called, so that two specs can be compared on any input.

A *term* says how a value comes about from the inputs and from what leaves give. Whatever is not known, such
as a condition's answer, is an open question, and the same question has the same answer in both specs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from bt_harness.fitted.files import always_answers
from bt_harness.spec import (
    Checker,
    Expr,
    Node,
    Parameter,
    Signature,
    Spec,
    functions_under,
    literal,
    variable,
)
from bt_harness.spec.bounds import most_passes, restarted_children
from bt_harness.spec.kinds import options
from bt_harness.spec.scope import scope_arguments
from bt_harness.spec.signatures import Catalog, bind
from meta_harness.evaluation.conditions import ALWAYS, NEVER, Below, Conditions, Equal, TooIntricate
from meta_harness.evaluation.coverage import header
from meta_harness.evaluation.syntax import MIRRORED, call_arguments, names_in, starting_values
from meta_harness.search.constraints.actions import Actions

Values = dict[Expr, int]
"""The terms that a symbol may hold, each with its condition."""
Ending = tuple[int, int]
"""When a node succeeds, and when it fails. Where it raises, it does neither."""

UNSET = Expr("unset")
_MOST_COMBINATIONS = 256
_LOOPS_RUN_TWICE = 2


class Visit(NamedTuple):
    """One time that a leaf, a `check` or a `set` may run."""

    node: Node
    reached: int
    ending: Ending
    values: Values
    """An action's fixed arguments, or what a `set` writes."""
    written: tuple[Expr, ...]
    passes: float
    """How many passes of the loops above it this visit stands for."""


class Paths:
    """The paths of one spec. With `exact`, other prompts and tuned numbers make other values.

    Attributes:
        visits: In the order in which they would run.
        read_by_frozen: By a frozen node and a symbol that it reads, what that symbol may then hold.
        reads_unset: When some node reads a symbol that is not set.
        raises: When an action raises, outside any `try`.
        symbols: What each may hold at the end.
        succeeds: When the run does. So it is with `fails`.
    """

    def __init__(
        self, spec: Spec, library: Catalog, actions: Actions, conditions: Conditions, *, exact: bool = False
    ) -> None:
        self.visits: list[Visit] = []
        self.read_by_frozen: dict[tuple[Node, str], Values] = {}
        self.reads_unset = self.raises = NEVER
        self._conditions, self._actions, self._exact = conditions, actions, exact
        self._checker, self._tree = Checker(spec, library), spec.entry
        self._occurrences: Counter[Hashable] = Counter()
        self._passes = 1.0
        self._loop_depth = 0
        self._frozen: Node | None = None
        inputs = {symbol.name: {variable(symbol.name): ALWAYS} for symbol in spec.entry.inputs}
        self.symbols: dict[str, Values] = starting_values(spec.entry, ALWAYS) | inputs
        # A step that is given an output is the same step, whichever answer the edit has put there.
        self._outputs_by_name = set() if exact else set(spec.entry.outputs) - inputs.keys()
        self.succeeds, self.fails = self._run(spec.entry.root, ALWAYS)

    def reaching(self, node: Node) -> int:
        """When a node that equals this one runs."""
        return self._conditions.any_of(visit.reached for visit in self.visits if visit.node == node)

    def without_output(self, name: str) -> int:
        """When a run ends with this output unset."""
        ends = self._conditions.either(self.succeeds, self.fails)
        return self._held(name, ends).get(UNSET, NEVER)

    def _run(self, node: Node, when: int) -> Ending:
        if when == NEVER:
            return NEVER, NEVER
        outer = self._frozen
        if node.frozen and outer is None:
            self._frozen = node
        step: Callable[[Node, int], Ending] = getattr(self, f"_{node.kind}", self._sequence)
        ending = step(node, when)
        self._frozen = outer
        return ending

    def _children(self, node: Node) -> Iterable[Node]:
        """The children, with those that a reactive node restarts counted as running without end."""
        passes, restarted = self._passes, len(restarted_children(node))
        for index, child in enumerate(node.children):
            self._passes = math.inf if index < restarted else passes
            yield child

    def _sequence(self, node: Node, when: int) -> Ending:
        lost = NEVER
        for child in self._children(node):
            when, failed = self._run(child, when)
            lost = self._conditions.either(lost, failed)
        return when, lost

    def _selector(self, node: Node, when: int) -> Ending:
        won = NEVER
        for child in self._children(node):
            passed, when = self._run(child, when)
            won = self._conditions.either(won, passed)
        return won, when

    def _branch(self, node: Node, when: int) -> Ending:
        yes, no = self._run(node.children[0], when)
        then = self._run(node.children[1], yes)
        otherwise = self._run(node.children[2], no) if len(node.children) > 2 else (NEVER, no)
        return self._joined([then, otherwise])

    def _switch(self, node: Node, when: int) -> Ending:
        endings = []
        for case in node.children:
            taken = when
            if node.expr and case.expr:
                taken = self._where(Expr("==", (node.expr, case.expr)), when)
            when = self._conditions.without(when, taken)
            endings.append(self._run(case, taken))
        return self._joined([*endings, (NEVER, when)])

    def _parallel(self, node: Node, when: int) -> Ending:
        conditions = self._conditions
        won = ended = when
        for child in node.children:
            passed, failed = self._run(child, when)
            won = conditions.both(won, passed)
            ended = conditions.both(ended, conditions.either(passed, failed))
        if node.arguments:
            return self._split(ended, node)
        return won, conditions.without(ended, won)

    def _invert(self, node: Node, when: int) -> Ending:
        won, lost = self._sequence(node, when)
        return lost, won

    def _optional(self, node: Node, when: int) -> Ending:
        return self._conditions.either(*self._sequence(node, when)), NEVER

    def _timeout(self, node: Node, when: int) -> Ending:
        won, lost = self._sequence(node, when)
        in_time, late = self._split(won, "in time")
        return in_time, self._conditions.either(lost, late)

    def _try(self, node: Node, when: int) -> Ending:
        """Besides an action's own error, anything else in the body may raise."""
        conditions, outer = self._conditions, self.raises
        self.raises = NEVER
        whole, broken = self._split(when, "nothing raises")
        body = self._run(node.children[0], whole)
        broken = conditions.either(broken, self.raises)
        self.raises = outer
        self._store("error", {_unknown("error"): broken})
        return self._joined([body, self._run(node.children[1], broken)])

    def _loop(self, node: Node, when: int) -> Ending:
        """A second pass shows what one pass leaves for the next."""
        until = options(node).get("until")
        count = most_passes(node, {}) or math.inf
        passes = self._passes
        self._loop_depth += 1
        is_once = count == 1 or self._loop_depth > _LOOPS_RUN_TWICE
        shares = [count] if is_once else [1, count - 1]  # The passes that each walk stands for.
        endings = []
        for share in shares:
            self._passes = passes * share
            when, lost = self._sequence(node, when)
            done = self._where(until, when) if until else NEVER
            when = self._conditions.without(when, done)
            endings.append((done, lost))
        self._passes = passes
        self._loop_depth -= 1
        endings.append(self._split(when, ("a later pass", until)) if until else (when, NEVER))
        return self._joined(endings)

    def _retry(self, node: Node, when: int) -> Ending:
        """A lone leaf is tried again only if it failed. In a group, one that succeeded may run again too."""
        passes = self._passes
        if node.children[0].children or node.children[0].kind == "call":
            self._passes *= most_passes(node, {}) or math.inf
        ending = self._run(node.children[0], when)
        self._passes = passes
        return ending

    def _each(self, node: Node, when: int) -> Ending:
        assert node.expr
        outer, passes = self.symbols, self._passes
        items = {_unknown(("item", term)): part for term, part in self._values(node.expr, when).items()}
        self.symbols = outer | {str(node.name): items}
        self._passes = passes * 2
        won, lost = self._sequence(node, when)
        self.symbols, self._passes = outer, passes
        for target in node.targets:
            self._store(target, {_unknown(node if self._exact else ("list", target)): won})
        return won, lost

    def _scope(self, node: Node, when: int) -> Ending:
        return self._apart(node, node.children[0], scope_arguments(node), node.targets, when)

    def _call(self, node: Node, when: int) -> Ending:
        caller = self._checker, self._tree
        self._checker, callee = self._checker.callee(node)
        self._tree = callee
        ending = self._apart(node, callee.root, call_arguments(node, callee), callee.outputs, when)
        self._checker, self._tree = caller
        return ending

    def _apart(
        self, node: Node, body: Node, given: Mapping[str, Expr], results: Iterable[str], when: int
    ) -> Ending:
        """Run a body on symbols of its own, and copy its `results` to the node's targets."""
        arguments = {name: self._values(expr, when) for name, expr in given.items()}
        inner = starting_values(self._tree, ALWAYS) | arguments
        outer = self.symbols, self._outputs_by_name
        self.symbols, self._outputs_by_name = inner, set()
        ending = self._run(body, when)
        found = [self._held(name, self._conditions.either(*ending)) for name in results]
        self.symbols, self._outputs_by_name = outer
        for target, values in zip(node.targets, found, strict=False):
            self._store(target, {term: part for term, part in values.items() if term != UNSET})
        return ending

    def _composite(self, node: Node, when: int) -> Ending:
        """Nothing is known of a library's own, so whether a child runs depends on all that precedes it."""
        passes = self._passes
        self._passes *= most_passes(node, self._checker.catalog.signatures) or math.inf
        for index, child in enumerate(self._children(node)):
            is_run, _ = self._split(when, (header(node), node.children[:index]))
            self._run(child, is_run)
        self._passes = passes
        return self._split(when, node)

    _decorator = _composite

    def _check(self, node: Node, when: int) -> Ending:
        assert node.expr
        won = self._where(node.expr, when)
        return self._visited(node, when, (won, self._conditions.without(when, won)))

    def _set(self, node: Node, when: int) -> Ending:
        assert node.expr
        values = self._values(node.expr, when, by_name=self._outputs_by_name)
        self._store(node.targets[0], values)
        return self._visited(node, when, (when, NEVER), values, tuple(values))

    def _condition(self, node: Node, when: int) -> Ending:
        signature = self._checker.signature(node)
        given = _arguments(node, signature)
        values = self._values(_listed(given), when)
        # The world may have changed since the last time that it was asked.
        leaf = self._identity(node), 0 if signature.pure else self._count(node)
        endings = [self._split(part, (leaf, term)) for term, part in values.items()]
        return self._visited(node, when, self._joined(endings))

    def _action(self, node: Node, when: int) -> Ending:
        signature, actions = self._checker.signature(node), self._actions
        given = _arguments(node, signature)
        ports = [expr.value for parameter, expr in given.items() if parameter.direction != "in"]
        given = {p: expr for p, expr in given.items() if p.direction != "out"}
        fixed = {p: expr for p, expr in given.items() if self._exact or not _is_tunable(p, expr)}
        # A frozen action that formats or logs the answer does not freeze the answer.
        results = {*self._tree.outputs, *ports}
        self._values(_listed(given), when, unwatched=results)  # Only to note what it reads.
        values = self._values(_listed(fixed), when, by_name=self._outputs_by_name, unwatched=results)
        is_model = actions.asks_a_model(signature) and not self._exact
        has_effects = actions.has_effects(signature)
        # These answer or raise.
        is_plain_call = node.name in ("llm", "vote") and actions.asks_a_model(signature)
        can_fail = signature.can_fail and not (is_plain_call or always_answers(node))
        leaf = self._identity(node), self._count(signature.name) if has_effects else 0
        endings, written = [], []
        for term, part in values.items():
            call = node.targets if is_model else (leaf, term)
            if has_effects:
                part, raised = self._split(part, ("returns", call))
                self.raises = self._conditions.either(self.raises, raised)
            won, lost = self._split(part, call) if can_fail else (part, NEVER)
            for target in (*node.targets, *ports):
                written.append(_unknown((call, target in node.targets or target)))
                self._store(target, {written[-1]: won})
            endings.append((won, lost))
        return self._visited(node, when, self._joined(endings), values, tuple(written))

    def _visited(
        self,
        node: Node,
        when: int,
        ending: Ending,
        values: Values | None = None,
        written: tuple[Expr, ...] = (),
    ) -> Ending:
        self.visits.append(Visit(node, when, ending, values or {}, written, self._passes))
        return ending

    def _identity(self, leaf: Node) -> Hashable:
        """A written leaf is another leaf once its code has changed."""
        spec = self._checker.spec
        return leaf.name, *(functions_under(spec, leaf) if spec.functions else ())

    def _count(self, key: Hashable) -> int:
        """Number an occurrence, so that each has questions of its own."""
        self._occurrences[key] += 1
        return self._occurrences[key]

    def _split(self, when: int, question: Hashable) -> Ending:
        """The parts of a condition in which an open question is answered yes, and no."""
        conditions = self._conditions
        answer = conditions.asked(question)
        return conditions.both(answer, when), conditions.without(when, answer)

    def _joined(self, endings: Iterable[Ending]) -> Ending:
        won = lost = NEVER
        for passed, failed in endings:
            won = self._conditions.either(won, passed)
            lost = self._conditions.either(lost, failed)
        return won, lost

    def _where(self, test: Expr, when: int) -> int:
        conditions = self._conditions
        values = self._values(test, when)
        return conditions.any_of(conditions.both(self._truth(term), part) for term, part in values.items())

    def _truth(self, term: Expr) -> int:
        conditions, op = self._conditions, term.op
        if term.is_literal:
            return ALWAYS if term.to_python() else NEVER
        if op in ("and", "or"):
            truth, *rest = map(self._truth, term.operands)
            for other in rest:
                truth = conditions.both(truth, other) if op == "and" else conditions.either(truth, other)
            return truth
        if op == "not":
            return conditions.without(ALWAYS, self._truth(term.operands[0]))
        if op in ("==", "!=", *MIRRORED):
            left, right = term.operands
            if left.op == "const":
                op = MIRRORED.get(op, op)
                left, right = right, left
            if right.op == "const" and (op in ("==", "!=") or isinstance(right.value, int | float)):
                return self._comparison(op, left, right.value)
        return conditions.asked(term)

    def _comparison(self, op: str, left: Expr, constant: float) -> int:
        if op not in ("==", "!="):
            truth = self._conditions.asked(Below(left, constant, inclusive=op in ("<=", ">")))
        elif left.op == "const":
            truth = ALWAYS if left.value == constant else NEVER
        else:
            truth = self._conditions.asked(Equal(left, constant))
        return self._conditions.without(ALWAYS, truth) if op in ("!=", ">", ">=") else truth

    def _values(
        self, expr: Expr, when: int, by_name: Iterable[str] = (), unwatched: Iterable[str] = ()
    ) -> Values:
        """The terms of an expression. It also notes reads of unset symbols, and reads by a frozen node.

        The symbols in `by_name` stand for whatever they hold. Those in `unwatched` are not noted as frozen.
        """
        conditions = self._conditions
        combinations: list[tuple[dict[str, Expr], int]] = [({}, when)]
        for name in names_in(expr):
            held = self._held(name, when)
            self.reads_unset = conditions.either(self.reads_unset, held.get(UNSET, NEVER))
            if self._frozen and name not in unwatched:
                self._merge(self.read_by_frozen.setdefault((self._frozen, name), {}), held)
            if name in by_name:
                held = {_unknown(name): when}
            combinations = [
                (terms | {name: term}, both)
                for terms, part in combinations
                for term, holds in held.items()
                if (both := conditions.both(part, holds)) != NEVER
            ]
            if len(combinations) > _MOST_COMBINATIONS:
                raise TooIntricate
        values: Values = {}
        for terms, part in combinations:
            self._merge(values, {_substituted(expr, terms): part})
        return values

    def _held(self, name: str, when: int) -> Values:
        values = self.symbols.get(name, {UNSET: ALWAYS})
        narrowed = {term: self._conditions.both(part, when) for term, part in values.items()}
        return {term: part for term, part in narrowed.items() if part != NEVER}

    def _store(self, name: str, new: Values) -> None:
        conditions = self._conditions
        replaced = conditions.any_of(new.values())
        old = self.symbols.get(name, {UNSET: ALWAYS})
        self.symbols[name] = {term: conditions.without(part, replaced) for term, part in old.items()}
        self._merge(self.symbols[name], new)

    def _merge(self, values: Values, more: Values) -> None:
        for term, part in more.items():
            values[term] = self._conditions.either(values.get(term, NEVER), part)


def _unknown(origin: Hashable) -> Expr:
    return Expr("unknown", value=origin)


def _arguments(node: Node, signature: Signature) -> dict[Parameter, Expr]:
    """By name, and without those that only repeat a default."""
    bound = sorted(bind(node, signature.parameters, signature.name).items(), key=lambda pair: pair[0].name)
    return {p: expr for p, expr in bound if p.required or expr.op != "const" or expr.value != p.default}


def _is_tunable(parameter: Parameter, given: Expr) -> bool:
    """Whether the leaf's annotation offers the argument to a search."""
    return parameter.template or (given.op == "const" and bool(parameter.range or parameter.type.choices))


def _listed(given: Mapping[Parameter, Expr]) -> Expr:
    """A call's arguments as one expression."""
    return Expr("dict", tuple(part for p, expr in given.items() for part in (literal(p.name), expr)))


def _substituted(expr: Expr, terms: Mapping[str, Expr]) -> Expr:
    if expr.op == "name":
        return terms[expr.value]
    if not expr.operands:
        return expr
    return Expr(expr.op, tuple(_substituted(operand, terms) for operand in expr.operands), expr.value)
