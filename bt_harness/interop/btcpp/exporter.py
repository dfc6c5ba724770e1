"""A spec to XML that BehaviorTree.CPP runs and Groot2 opens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, starmap
from pathlib import Path
from typing import NamedTuple

from bt_harness.errors import InputError
from bt_harness.interop.btcpp.controls import CONTROLS
from bt_harness.interop.btcpp.declarations import TAGS, from_signature, is_label, key_in, port_name, to_model
from bt_harness.interop.btcpp.document import NOT_IN_XML, Element, write_document
from bt_harness.interop.btcpp.expressions import NotCarried, ScriptWriter
from bt_harness.interop.btcpp.hints import IMPORTED, MISSING_TREE, TREE_ATTRIBUTE, comments_in, hints_in
from bt_harness.interop.btcpp.standard import may_skip, spelling
from bt_harness.interop.btcpp.subtree_models import MODEL_HINT, defaults_of, model_in
from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.leaves.btcpp.entries import from_text, identifier, to_text
from bt_harness.library import Library
from bt_harness.spec import (
    LEAF_KINDS,
    Catalog,
    Checker,
    Expr,
    Extern,
    Node,
    Parameter,
    Spec,
    Symbol,
    Tree,
    literal,
    load_spec,
    print_expr,
    variable,
)
from bt_harness.spec.model import Source
from bt_harness.spec.signatures import bind
from bt_harness.spec.types import ANY, BOOL, Type

_TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_PORT = re.compile(r"(?:[^\W\d]|:)[\w.:-]*")


class Exported(NamedTuple):
    """What `export_xml` returns.

    Attributes:
        xml: The document, in BehaviorTree.CPP's format 4.
    """

    xml: str
    notes: list[str]
    """Where BehaviorTree.CPP will act otherwise, or the host has something to do."""


def export_xml(spec: str | Path | Spec, library: Catalog | None = None) -> Exported:
    """Turn a spec into XML that BehaviorTree.CPP runs and Groot2 opens.

    Args:
        spec: Text, a `Path` or a `Spec`.
        library: Describes the leaves that the spec does not declare `extern`.

    Returns:
        The XML, with notes on where BehaviorTree.CPP will act otherwise.

    Raises:
        InputError: Some nodes have no form in XML. The message names each.
        SpecError: The spec is not valid with this library.
    """
    checker = Checker(load_spec(spec), library or Library())
    checker.check()
    export = _Export(checker)
    # Calls to other files' trees add to the list as it is read.
    trees = [_TreeWriter(export, owner, tree).tree_element() for owner, tree in export.trees]
    if export.refusals:
        raise InputError("\n".join([*export.refusals, "XML cannot carry these, so nothing was exported"]))
    children = list(trees)
    if models := list(export.models()):
        children.append(Element("TreeNodesModel", children=models))
    attributes = {"BTCPP_format": "4", "main_tree_to_execute": trees[0].attributes["ID"]}
    root = Element("root", attributes, children)
    closing = comments_in(Source(above=checker.spec.closing_comments))
    root.comments = trees[0].comments + closing
    trees[0].comments = ()
    return Exported(write_document(root), list(dict.fromkeys(export.notes)))


class _Export:
    def __init__(self, checker: Checker) -> None:
        self.entry = checker.spec.entry
        self.trees = [(checker, tree) for tree in checker.spec.trees]
        self.externs = {extern.name: extern for extern in checker.spec.externs}
        self.notes: list[str] = []
        self.refusals: list[str] = []

    def declare(self, extern: Extern) -> Extern:
        """What the spec declares comes first; the library may know more ports."""
        known = self.externs.setdefault(extern.name, extern)
        names = {port.name for port in known.ports}
        more = tuple(port for port in extern.ports if port.name not in names)
        self.externs[extern.name] = replace(known, ports=known.ports + more)
        return self.externs[extern.name]

    def models(self) -> Iterator[Element]:
        """The children of `<TreeNodesModel>`."""
        trees = [(hints_in(tree.source), _id_of(tree)) for _, tree in self.trees]
        for name, extern in self.externs.items():
            hints = hints_in(extern.source)
            if MISSING_TREE in hints:
                trees.append((hints, hints[MISSING_TREE]))
            elif name not in standard_nodes().leaves:
                yield to_model(extern)
        yield from filter(None, starmap(model_in, trees))


def _id_of(tree: Tree) -> str:
    return hints_in(tree.source).get("ID", tree.name)


def _labels(hints: dict[str, str]) -> dict[str, str]:
    """The hints that hold whatever an edit has done to the node's ports."""
    return {key: text for key, text in hints.items() if is_label(key)}


def _keys(tree: Tree) -> dict[str, str]:
    """The entry that each renamed symbol stands for."""
    keys = {name: key_in(text, name) for name, text in hints_in(tree.source).items()}
    return {name: key for name, key in keys.items() if key and key != name and identifier(key) == name}


class _TreeWriter:
    def __init__(self, export: _Export, checker: Checker, tree: Tree) -> None:
        self.export = export
        self.checker = checker
        self.tree = tree
        self.keys = _keys(tree)
        self.scripts = ScriptWriter(checker.scopes[tree.name], self.key_of, tree.root)
        self.serial: Iterator[int] = count(1)
        self.sharing: set[int] = set()
        self.starts_null = {s.name for s in tree.inputs + tree.symbols if s.default == literal(None)}

    def key_of(self, symbol: str) -> str:
        return self.keys.get(symbol, symbol)

    def note(self, source: Source, message: str) -> None:
        self.export.notes.append(f"{self.checker.spec.file}:{source.line}: {message}")

    def _refuse(self, source: Source, reason: NotCarried) -> None:
        self.export.refusals.append(f"{self.checker.spec.file}:{source.line}:{source.column}: {reason}")

    def tree_element(self) -> Element:
        tree = self.tree
        is_entry = self.tree is self.export.entry
        if tree is self.checker.spec.entry:
            for function in self.checker.spec.functions:
                reason = f"BehaviorTree.CPP cannot run `def {function.name}`; make it a leaf of the library"
                self._refuse(function.source, NotCarried(reason))
        for symbol in tree.inputs:
            if is_entry and _starts_set(symbol):
                self.note(tree.source, f"XML has no default for an input; the host must set '{symbol.name}'")
        starts = [
            self.element(Node("set", expr=symbol.default, targets=(symbol.name,), source=symbol.source))
            for symbol in tree.symbols
            if _starts_set(symbol)
        ]
        root = self.element(tree.root)
        if starts:
            if is_entry:  # Its symbols outlive a pass, while a called tree's start afresh.
                starts = [Element("RunOnce", children=[start]) for start in starts]
            root = Element("Sequence", children=[*starts, root])
        hints = hints_in(tree.source)
        has_model = model_in(hints, tree.name) is not None
        attributes = {
            key.removeprefix(TREE_ATTRIBUTE): text
            for key, text in hints.items()
            if key not in self.keys and key not in IMPORTED and not (has_model and MODEL_HINT.fullmatch(key))
        }
        return Element("BehaviorTree", {"ID": tree.name} | attributes, [root], comments_in(tree.source))

    def element(self, node: Node) -> Element:
        try:
            element = self._element(node)
            if any(map(NOT_IN_XML.search, element.attributes.values())):
                raise NotCarried("a text holds a control character")
        except NotCarried as reason:
            self._refuse(node.source, reason)
            return Element("AlwaysFailure")
        if node.frozen:
            self.note(node.source, "not carried: frozen=true")
        element.comments = comments_in(node.source) + element.comments
        return element

    def _element(self, node: Node) -> Element:
        hints = hints_in(node.source)
        if node.kind == "call":
            return self._subtree(node, hints)
        if node.kind == "decorator" and node.name == "SubTree":
            self.sharing.add(id(node.children[0]))
            return self.element(node.children[0])
        if node.kind in LEAF_KINDS:
            return self._leaf(node, hints)
        if node.kind not in CONTROLS:
            raise NotCarried(f"BehaviorTree.CPP has no node like `{node.kind}`")
        # A sequence goes on past a skipped child, as theirs does.
        deciding = node.children[-1:] if node.kind == "sequence" else node.children
        if any(map(self._skips, deciding)):
            raise NotCarried(
                f"`{node.kind}` takes a skipped child for a success, and BehaviorTree.CPP does not; "
                "use its node of that kind, such as `composite Fallback`"
            )
        parts = {part for expr in node.expressions() for part in expr.walk()}
        read = {part.value for part in parts if part.op == "name"}
        if literal(None) not in parts:
            for name in sorted(read & self.starts_null):
                self.note(node.source, f"this throws there if '{name}' is still null")
        element = CONTROLS[node.kind](node, self)
        if node.name:
            element.attributes = {"name": node.name} | element.attributes
        element.attributes |= _labels(hints)
        if "ID" in hints:
            element.attributes["ID"] = element.tag
            element.tag = "Decorator" if node.kind in ("invert", "optional") else "Control"
        return element

    def below(self, node: Node, checker: Checker | None = None) -> Iterator[Node]:
        """A node and all that it runs, in called trees too."""
        checker = checker or self.checker
        for _, part in node.walk():
            yield part
            if part.kind == "call":
                owner, tree = checker.callee(part)
                yield from self.below(tree.root, owner)

    def _skips(self, node: Node, checker: Checker | None = None) -> bool:
        checker = checker or self.checker
        if node.kind == "call":
            owner, tree = checker.callee(node)
            return self._skips(tree.root, owner)
        # A node of the language's own is refused if it can be skipped.
        return node.kind in LEAF_KINDS and (
            may_skip(node) or any(self._skips(c, checker) for c in node.children)
        )

    def _leaf(self, node: Node, hints: dict[str, str]) -> Element:
        name = str(node.name)
        signature = self.checker.signature(node)
        result = []
        # A function with no annotation may return anything, which is no reason to give its node a port.
        if signature.returns and (node.targets or signature.returns != ANY):
            result.append(Symbol("result", signature.returns, direction="out"))
        extern = from_signature(signature)
        extern = self.export.declare(replace(extern, ports=(*extern.ports, *result)))
        renamed = hints_in(extern.source)
        names = {port.name: renamed.get(f"{port.name}.name", port_name(port.name)) for port in extern.ports}
        attributes = _labels(hints) | {port: "" for port in names.values() if hints.get(port) == ""}
        bound = bind(node, signature.parameters, name)
        for (parameter, value), (_, written) in zip(bound.items(), node.arguments, strict=True):
            port = names[parameter.name]
            if not _PORT.fullmatch(port) or (is_label(port) and name != "Conditions"):
                raise NotCarried(f"a port cannot be named '{port}'")
            if value.op == "template":
                self.note(node.source, f"the {{holes}} in '{port}' of {name} are the host's to fill in")
                attributes[port] = written.value
            elif value.op != "const" or value.value is not None:
                attributes[port] = self._text(name, port, value, parameter.type, hints.get(port))
        for target in node.targets:
            self.note(node.source, f"{name} must write its result to the output port 'result'")
            attributes["result"] = f"{{{self.key_of(target)}}}"
        children = list(map(self.element, node.children))
        if name == "Conditions":
            has_own = children[0].attributes.keys() & attributes.keys()
            carrier = Element("Sequence", children=children) if has_own else children[0]
            carrier.attributes |= attributes
            return carrier
        if MISSING_TREE in renamed:
            return Element("SubTree", {"ID": ""} | attributes | {"ID": renamed[MISSING_TREE]})
        if "ID" in attributes or not _TAG.fullmatch(name):
            return Element(TAGS[extern.kind], attributes | {"ID": name}, children)
        return Element(name, attributes, children)

    def _text(self, node: str, port: str, value: Expr, kind: Type, hint: str | None) -> str:
        """A port's text for a value. `hint`, the imported spelling, is kept while it means the same."""
        if value.op == "name":
            key = self.key_of(value.value)
            hinted = hint and (key_in(hint, port) or hint)
            is_root = self.tree is self.export.entry and hinted == f"@{key}"
            if hinted == key or is_root:
                return str(hint)
            return spelling(node, port, key)
        if not value.is_literal:
            raise NotCarried(
                f"a port takes a literal or a symbol; `set` a symbol to `{print_expr(value)}` first"
            )
        data = value.to_python()
        if hint is not None and data in (from_text(hint, kind), from_text(hint), hint):
            return hint
        if isinstance(data, str) and key_in(data, port):
            raise NotCarried(f'the text "{data}" would be read as a blackboard entry')
        is_plain = not isinstance(data, list | dict) or from_text(to_text(data), kind) == data
        return to_text(data) if is_plain else f"json:{json.dumps(data)}"

    def _subtree(self, node: Node, hints: dict[str, str]) -> Element:
        checker, tree = self.checker.callee(node)
        if not any(tree is known for _, known in self.export.trees):
            if any(tree.name == known.name for _, known in self.export.trees):
                raise NotCarried(f"two files have a tree named {tree.name}")
            self.export.trees.append((checker, tree))
        keys = _keys(tree)
        types = tree.types()
        given = {s.name: s.default for s in tree.inputs if s.default and _starts_set(s)}
        given |= {p.name: value for p, value in bind(node, list(map(Parameter.of, tree.inputs)), "").items()}
        for output, target in zip(tree.outputs, node.targets, strict=False):
            if given.setdefault(output, variable(target)).value != target:
                raise NotCarried(f"'{output}' of {tree.name} comes from one symbol and goes to another")
        if given and id(node) not in self.sharing:
            self.note(node.source, "a SubTree shares the entries that it is given, where `call` copies them")
        automatic = from_text(hints.get("_autoremap", ""), BOOL) is True
        attributes = {"ID": ""} | _labels(hints) | {"ID": _id_of(tree)}
        defaults = {}
        if not automatic:
            defaults = defaults_of(model_in(hints_in(tree.source), tree.name))
        for name, value in given.items():
            key = keys.get(name, name)
            implied = defaults.pop(key, None) or None
            if automatic:
                implied = f"{{{key}}}"
            text = self._text("", key, value, types[name], hints.get(key, implied))
            if not key.startswith("@") and (key in hints or text != implied):
                attributes[key] = text
        for key in defaults:
            self.note(
                node.source, f"the model of {tree.name} has the port '{key}', which this call leaves out"
            )
        return Element("SubTree", attributes)


def _starts_set(symbol: Symbol) -> bool:
    return symbol.default is not None and symbol.default.to_python() is not None
