"""Everything that can be known to be wrong with a spec before it runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from bt_harness.spec.dataflow import Facts, check_reads
from bt_harness.spec.functions import define
from bt_harness.spec.kinds import KINDS, LEAF_KINDS, check_places, check_shape, options
from bt_harness.spec.messages import fail, in_file, suggest
from bt_harness.spec.model import (
    MAX_DEPTH,
    MAX_NODES,
    Expr,
    Extern,
    Function,
    Node,
    Spec,
    Symbol,
    Tree,
    literal,
)
from bt_harness.spec.scope import Scope, scope_arguments
from bt_harness.spec.signatures import Catalog, Parameter, Signature, bind
from bt_harness.spec.types import ANY, Type, list_of
from bt_harness.spec.written import check_names

_REMEMBERED_NODES = 4_000
_FEW_PARAMETERS = 16


def check_spec(spec: Spec, catalog: Catalog | None = None) -> Facts:
    """Find what is wrong with a spec without running it: names, types, ranges, and reads of unset symbols.

    Args:
        spec: The parsed spec.
        catalog: The `Library` whose leaves it calls. Without one, it may call only its own functions and
            externs.

    Returns:
        What was learned of the entry tree: its `size` and `depth` with calls expanded, the `leaves` that it
        calls, and the symbols that it `reads` and `writes`.

    Raises:
        SpecError: For the first fault, with its line and how to fix it.
    """
    return Checker(spec, catalog or Catalog()).check()


@dataclass(eq=False)
class Checker:
    """Checks one spec, and then any new root for its entry tree at the cost of the changed nodes."""

    spec: Spec
    catalog: Catalog
    _files: dict[int, Checker] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.trees = {tree.name: tree for tree in self.spec.trees}
        self.scopes = {tree.name: Scope(tree.types(), self.catalog.records) for tree in self.spec.trees}
        self._externs = {extern.name: _signature_of(extern) for extern in self.spec.externs}
        self._functions = {each.name: define(each.text).signature for each in self.spec.functions}
        self._tree_facts: dict[str, Facts] = {}
        self._node_facts: dict[tuple[int, Scope], Facts] = {}
        self._parameters: dict[str, _Parameters] = {}
        self._inputs: dict[str, _Parameters] = {}
        self._calling: list[str] = []
        self._depth = 0

    def check(self) -> Facts:
        """Check the whole spec, and return the facts of its entry tree. Raises `SpecError`."""
        with in_file(self.spec.file):
            _refuse_repeats(self.spec.trees, "tree")
            _refuse_repeats(self.spec.externs, "extern")
            for extern in self.spec.externs:
                self._check_symbols(extern.ports, self.scopes[self.spec.entry.name])
            self.check_functions()
            for tree in self.spec.trees:
                self._tree(tree)
        return self._tree_facts[self.spec.entry.name]

    def check_functions(self) -> None:
        """Check only the spec's `def`s. Raises `SpecError`."""
        if not self._functions:
            return
        scope = self.scopes[self.spec.entry.name]
        with in_file(self.spec.file):
            _refuse_repeats(self.spec.functions, "function")
            check_names(self.spec, self.catalog)
            for function in self.spec.functions:
                signature = self._functions[function.name]
                scope.check_type(signature.returns or ANY, function.source)
                for parameter in signature.parameters:
                    scope.check_type(parameter.type, function.source)
                    if parameter.default is not None:
                        default = replace(literal(parameter.default), source=function.source)
                        scope.expect(default, parameter.type, f"the default of '{parameter.name}'")

    def check_root(self, root: Node) -> Facts:
        """Check another root for the entry tree, and return its facts. Raises `SpecError`."""
        if len(self._node_facts) > _REMEMBERED_NODES + 2 * root.size:
            self._node_facts.clear()
        with in_file(self.spec.file):
            return self._root(self.spec.entry, root)

    def signature(self, node: Node) -> Signature:
        """That of the leaf or function which a node calls."""
        name = str(node.name)
        signature = self._functions.get(name) or self.catalog.signatures.get(name) or self._externs.get(name)
        if signature is None:
            known = [*self._functions, *self.catalog.signatures, *self._externs]
            otherwise = "add it to the library, or declare it with `extern`"
            fail(node.source, f"unknown {node.kind} '{name}'; {suggest(name, known, otherwise)}")
        if name in self._functions and signature.kind == "condition" and node.kind == "action":
            return replace(signature, kind="action", can_fail=False)  # It stores its bool.
        if signature.kind != node.kind and not self._was_guessed(node, signature):
            fail(node.source, f"'{name}' is not that kind of node; write `{signature.kind} {name}`")
        return signature

    def _was_guessed(self, node: Node, signature: Signature) -> bool:
        """Whether the node follows an `extern` whose kind is wrong, and yet fits the leaf's true kind.

        An import must guess: XML does not tell an action from a condition, nor a decorator from a composite.
        """
        declared = self._externs.get(signature.name)
        fewest, most = KINDS[signature.kind].children
        return declared is not None and declared.kind == node.kind and fewest <= len(node.children) <= most

    def callee(self, node: Node) -> tuple[Checker, Tree]:
        """The tree that a `call` names, and the checker of its file."""
        name = str(node.name)
        if name in self.trees:
            return self, self.trees[name]
        if name not in self.catalog.specs:
            otherwise = "define it in this file, or add its file with `library.add_spec`"
            fail(
                node.source,
                f"unknown tree '{name}'; {suggest(name, [*self.trees, *self.catalog.specs], otherwise)}",
            )
        spec = self.catalog.specs[name]
        if id(spec) not in self._files:
            checker = Checker(spec, self.catalog, _files=self._files)
            checker.check_functions()
            self._files[id(spec)] = checker
        return self._files[id(spec)], self._files[id(spec)].trees[name]

    def facts(self, node: Node, scope: Scope) -> Facts:
        """Check a node and all below it, unless that was done in this scope, and return what was learned."""
        # The facts hold the node, so its id is not reused while they are remembered.
        key = id(node), scope
        facts = self._node_facts.get(key)
        if facts is None:
            self._depth += 1
            try:
                if self._depth > MAX_DEPTH:
                    _refuse_depth(node)
                facts = self._node_facts[key] = self._node(node, scope)
            finally:
                self._depth -= 1
        return facts

    def _tree(self, tree: Tree) -> Facts:
        if tree.name not in self._tree_facts:
            self._check_symbols(tree.inputs + tree.symbols, self.scopes[tree.name])
            if len(set(tree.outputs)) < len(tree.outputs):
                fail(tree.source, "an output is listed twice; remove one")
            self._tree_facts[tree.name] = self._root(tree, tree.root)
        return self._tree_facts[tree.name]

    def _root(self, tree: Tree, root: Node) -> Facts:
        self._calling.append(tree.name)
        try:
            check_places([root])
            facts = self.facts(root, self.scopes[tree.name])
        finally:
            self._calling.pop()
        check_reads(facts, tree)
        return facts

    def _check_symbols(self, symbols: Sequence[Symbol], scope: Scope) -> None:
        _refuse_repeats(symbols, "symbol")
        for symbol in symbols:
            scope.check_type(symbol.type, symbol.source)
            if symbol.default is not None and symbol.default.to_python() is not None:
                scope.expect(symbol.default, symbol.type, f"'{symbol.name}'")

    def _node(self, node: Node, scope: Scope) -> Facts:
        check_shape(node)
        facts = Facts(node, node.size)
        if node.expr is not None:
            scope.infer(node.expr)
            facts.read(node.expr)
        for target in node.targets:
            scope.type_of(target, node.source)
        if node.kind in LEAF_KINDS:
            self._leaf(node, scope, facts)
        elif node.kind == "call":
            self._call(node, scope, facts)
        elif node.kind == "scope":
            self._scope(node, scope, facts)
        elif node.arguments:
            _check_arguments(node, KINDS[node.kind].options or (), f"`{node.kind}`", scope, facts)
        facts.sum_up_reads()
        if node.children:
            last = len(node.children) - 1
            inner = [scope] * last + [scope.of_child(node, last)]
            facts.adopt(list(map(self.facts, node.children, inner)), scope.added_by(node, last))
        if node.kind in _RULES:
            _RULES[node.kind](node, scope, facts)
        if node.targets:
            facts.write(node.targets)
        if facts.size > MAX_NODES:
            fail(node.source, f"with its calls expanded this is over the limit of {MAX_NODES:,} nodes")
        if facts.depth > MAX_DEPTH:
            _refuse_depth(node)
        return facts

    def _leaf(self, node: Node, scope: Scope, facts: Facts) -> None:
        signature = self.signature(node)
        if signature.name not in self._functions:
            facts.leaves = frozenset([signature.name])
        parameters = self._parameters.get(signature.name)
        if parameters is None or parameters.all is not signature.parameters:
            parameters = self._parameters[signature.name] = _Parameters(signature.parameters)
        _check_arguments(node, parameters.concerning(node), signature.name, scope, facts)
        for target in node.targets:
            if signature.returns is None:
                fail(node.source, f"{signature.name} returns no value; remove `-> {target}`")
            _check_write(node, target, signature.returns, f"{signature.name} returns", scope)

    def _call(self, node: Node, scope: Scope, facts: Facts) -> None:
        checker, tree = self.callee(node)
        if tree.name in checker._calling:
            cycle = " → ".join([*checker._calling[checker._calling.index(tree.name) :], tree.name])
            fail(node.source, f"recursion is not allowed ({cycle}); use `loop` or `each`")
        if tree.name not in checker._inputs:
            checker._inputs[tree.name] = _Parameters(tuple(map(Parameter.of, tree.inputs)))
        _check_arguments(node, checker._inputs[tree.name].concerning(node), tree.name, scope, facts)
        if len(node.targets) > len(tree.outputs):
            fail(node.source, f"{tree.name} has {len(tree.outputs)} output(s), not {len(node.targets)}")
        for target, output in zip(node.targets, tree.outputs, strict=False):
            given = checker.scopes[tree.name].types[output]
            _check_write(node, target, given, f"{tree.name}'s '{output}' is", scope)
        own_depth = checker._depth
        checker._depth = self._depth
        try:
            with in_file(checker.spec.file):
                facts.include(checker._tree(tree))
        finally:
            checker._depth = own_depth

    def _scope(self, node: Node, scope: Scope, facts: Facts) -> None:
        for name, value in scope_arguments(node).items():
            scope.expect(value, scope.types.get(name, ANY), f"'{name}'")
            facts.read(value)


class _Parameters:
    """What a leaf or a tree takes, indexed so that a call costs as much as it is long."""

    def __init__(self, parameters: tuple[Parameter, ...]) -> None:
        self.all = parameters
        self._by_name = {parameter.name: parameter for parameter in parameters}
        self._required = [parameter for parameter in parameters if parameter.required]

    def concerning(self, node: Node) -> Sequence[Parameter]:
        """The parameters that a node gives or must give. If it names an unknown one, all, to suggest from."""
        names = [name for name, _ in node.arguments if name is not None]
        are_few = len(self.all) <= max(_FEW_PARAMETERS, len(node.arguments))
        if are_few or not all(name in self._by_name for name in names):
            return self.all
        named = [self._by_name[name] for name in names]
        return [*self.all[: len(node.arguments)], *named, *self._required]


def _check_arguments(
    node: Node, parameters: Sequence[Parameter], owner: str, scope: Scope, facts: Facts
) -> None:
    written = []
    for parameter, value in bind(node, parameters, owner).items():
        what = f"'{parameter.name}' of {owner}"
        if parameter.direction != "in":
            _check_write(node, value.value, parameter.type, f"{what} is", scope)
            written.append(value.value)
        elif not (parameter.nullable and value.op == "const" and value.value is None):
            scope.expect(value, parameter.type, what)
            if parameter.range and type(value.value) in (int, float) and value.value not in parameter.range:
                fail(value.source, f"{what} must be {parameter.range}, not {value.value}")
            facts.read(value, late=parameter.name == KINDS[node.kind].read_last)
    if written:
        facts.write(written)


def _check_write(node: Node, target: str, given: Type, giver: str, scope: Scope) -> None:
    declared = scope.type_of(target, node.source)
    if not declared.accepts(given):
        fail(node.source, f"{giver} {given}, but '{target}' is {declared}; change the symbol's type")


def _set(node: Node, scope: Scope, facts: Facts) -> None:
    scope.expect(_subject(node), scope.types[node.targets[0]], f"'{node.targets[0]}'")


def _switch(node: Node, scope: Scope, facts: Facts) -> None:
    for case in node.children:
        if case.expr is not None:
            scope.expect_comparable(_subject(node), case.expr)


def _parallel(node: Node, scope: Scope, facts: Facts) -> None:
    need = options(node).get("need")
    if need and need.op == "const" and need.value > len(node.children):
        fail(need.source, f"`need` is {need.value}, but there are only {len(node.children)} children")
    written: set[str] = set()
    for child in facts.children:
        if shared := written & child.writes:
            fail(child.node.source, f"two parallel branches write '{min(shared)}'; give each its own symbol")
        written |= child.writes


def _each(node: Node, scope: Scope, facts: Facts) -> None:
    scope.expect(_subject(node), list_of(ANY), "what `each` goes through")
    written = facts.children[0].writes
    collect = options(node).get("collect")
    if collect is not None and (collect.op != "name" or not node.targets):
        fail(node.source, "write `(collect=symbol) -> list`, naming a symbol that the child writes")
    if node.targets:
        if collect is None and len(written) != 1:
            fail(node.source, f"the child writes {len(written)} symbols; name one with `(collect=symbol)`")
        facts.collected = collect.value if collect else min(written)
        item = scope.of_child(node, 0).types[facts.collected]
        _check_write(node, node.targets[0], list_of(item), "`each` collects", scope)


_RULES = {"set": _set, "switch": _switch, "parallel": _parallel, "each": _each}


def _subject(node: Node) -> Expr:
    return node.expr or fail(node.source, f"`{node.kind}` needs an expression")


def _signature_of(extern: Extern) -> Signature:
    return Signature(extern.kind, extern.name, tuple(map(Parameter.of, extern.ports)), extern.returns)


def _refuse_repeats(declarations: Iterable[Tree | Extern | Function | Symbol], what: str) -> None:
    seen: set[str] = set()
    for declaration in declarations:
        if declaration.name in seen:
            fail(declaration.source, f"{what} '{declaration.name}' is declared twice; remove or rename one")
        seen.add(declaration.name)


def _refuse_depth(node: Node) -> None:
    fail(node.source, f"with calls expanded, nodes may nest at most {MAX_DEPTH} levels deep")
