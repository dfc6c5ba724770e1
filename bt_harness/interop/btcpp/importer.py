"""XML to a spec. A standard node becomes one of the language's own only where the two act the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bt_harness.errors import InputError
from bt_harness.interop.btcpp.blackboard import MAX_ENTRIES, Blackboard
from bt_harness.interop.btcpp.declarations import fits, from_signature, is_label, key_in, name_of, ports_of
from bt_harness.interop.btcpp.document import Element
from bt_harness.interop.btcpp.hints import IMPORTED, NO_ELSE, TREE_ATTRIBUTE, above, hints_in, source_of
from bt_harness.interop.btcpp.project import Project
from bt_harness.interop.btcpp.standard import (
    CHILDREN,
    NATIVE,
    PORT_USES,
    SCRIPT_PORTS,
    may_skip,
    only_tests,
    spelling,
)
from bt_harness.interop.btcpp.subtree_models import defaults_of, model_hints
from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.leaves.btcpp.entries import from_text, identifier
from bt_harness.leaves.btcpp.script import parse_script
from bt_harness.spec import (
    KINDS,
    LEAF_KINDS,
    Argument,
    Catalog,
    Expr,
    Extern,
    Node,
    Spec,
    Symbol,
    Tree,
    check_spec,
    literal,
    variable,
)
from bt_harness.spec.messages import suggest
from bt_harness.spec.model import MAX_DEPTH, Source
from bt_harness.spec.types import BOOL, STR


class Imported(NamedTuple):
    """What `import_xml` returns.

    Attributes:
        spec: The spec, which declares the custom nodes `extern`.
    """

    spec: Spec
    notes: list[str]
    """What was guessed, and what the spec does not hold."""


def import_xml(
    xml: str | Path | Sequence[str | Path], models: Sequence[str | Path] = (), library: Catalog | None = None
) -> Imported:
    """Turn BehaviorTree.CPP's XML into a spec.

    Args:
        xml: Text or a `Path`. In a list of them, the first has the main tree and the others its subtrees.
        models: Texts or paths, each with a `<TreeNodesModel>` of the custom nodes.
        library: Describes the nodes that no model does.

    Returns:
        The spec, with notes on what was guessed or left out.

    Raises:
        InputError: The XML cannot be read, is not a tree, or is past a limit.
        SpecError: A node's ports do not fit what it takes.
    """
    sources = [xml] if isinstance(xml, str | Path) else xml
    if not sources:
        raise InputError("there is no XML to import")
    models = [models] if isinstance(models, str | Path) else models
    project = Project(sources, models, library or Catalog())
    spec = _Importer(project).spec()
    check_spec(spec)
    return Imported(spec, project.notes)


class _Importer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.externs = dict(project.externs)
        self.boards: dict[Element, Blackboard] = {}
        self.roots: dict[Element, Node] = {}
        self.skipping: dict[str | None, bool] = {}
        """For each tree, whether it may end as SKIPPED."""
        self.depth = self.remapped = 0

    def spec(self) -> Spec:
        project = self.project
        project.main.comments = project.root.comments + project.main.comments
        elements = list(dict.fromkeys([project.main, *project.trees.values()]))
        for element in elements:
            self._root(element)
        return Spec(tuple(map(self._tree, elements)), tuple(self.externs.values()), project.root.file)

    def _root(self, tree: Element) -> Node:
        if tree not in self.roots:
            self.boards[tree] = Blackboard(tree is self.project.main)
            self.roots[tree] = self._node(tree.children[0], self.boards[tree])
            self.skipping[identifier(name_of(tree))] = self._skips(self.roots[tree])
        return self.roots[tree]

    def _tree(self, tree: Element) -> Tree:
        name = identifier(name_of(tree))
        board = self.boards[tree]
        hints = {} if name_of(tree) == name else {"ID": name_of(tree)}
        hints |= {TREE_ATTRIBUTE + key: text for key, text in tree.attributes.items() if key != "ID"}
        hints |= model_hints(self.project.subtree_models.get(name_of(tree)))
        if tree is self.project.main:
            hints |= IMPORTED
        source = source_of(tree, hints | board.renamed())._replace(above=above(tree))
        return Tree(name, *board.header(), self.roots[tree], source)

    def _node(self, element: Element, board: Blackboard) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            element.refuse(f"with subtrees expanded, nodes may nest at most {MAX_DEPTH} levels deep")
        attributes = element.attributes
        scripts = {
            key: code for key, code in attributes.items() if key in SCRIPT_PORTS["Conditions"] and code
        }
        hints = {key: text for key, text in attributes.items() if is_label(key) and key not in scripts}
        before = {key: code for key, code in scripts.items() if key.endswith("If") or key == "_while"}
        for code in before.values():
            self._use_script(code, element, board)
        if element.tag == "SubTree":
            node = self._subtree(element, board, hints)
        else:
            node = self._plain(element, board, hints)
        for key, code in scripts.items():
            if key not in before:
                self._use_script(code, element, board)
        if scripts:
            node = self._wrapped(
                "Conditions", node, [Argument(k, literal(code)) for k, code in scripts.items()]
            )
        self.depth -= 1
        return replace(node, source=node.source._replace(above=above(element)))

    def _plain(self, element: Element, board: Blackboard, hints: dict[str, str]) -> Node:
        name = name_of(element)
        extern = self.project.externs.get(name) or from_signature(standard_nodes().signatures[name])
        _check_children(element, extern)
        arguments = self._arguments(element, extern, board, hints)
        children = tuple(self._node(child, board) for child in element.children)
        kind, reactive = NATIVE.get(name, ("", False))
        if kind and not any(map(self._skips, children)) and (not reactive or only_tests(children[:-1])):
            label = hints.pop("name") if hints.get("name") else None
            if kind == "branch" and len(children) == 2 and children[0].kind == "action":
                hints[NO_ELSE] = ""
            options = (Argument("reactive", literal(True)),) if reactive else ()
            return Node(kind, label, options, children=children, source=source_of(element, hints))
        self.externs.setdefault(name, extern)
        return Node(extern.kind, name, arguments, children=children, source=source_of(element, hints))

    def _arguments(
        self, element: Element, extern: Extern, board: Blackboard, hints: dict[str, str]
    ) -> tuple[Argument, ...]:
        ports = {port.name: port for port in extern.ports}
        arguments = []
        given = _default_entries(extern) | ports_of(element)
        # A node reads before it writes, whatever the order of its attributes.
        uses: list[tuple[str, Symbol]] = []
        for written, text in given.items():
            port = ports.get(identifier(written)) or element.refuse(
                f"{extern.name} has no port '{written}'; {suggest(written, ports)}"
            )
            key = key_in(text, written)
            if not key and port.direction != "in":
                key = text  # A port that writes may name its entry without braces.
            if not text and (port.type != STR or port.direction != "in"):
                hints[written] = text
                continue
            if key:
                entry = board.entry(key, element)
                uses.append((key, port))
                value = variable(entry.name)
                plain = spelling(extern.name, port.name, entry.key)
            else:
                value, plain = self._literal(text, port, extern, element, board)
            arguments.append(Argument(port.name, replace(value, source=Source(element.line))))
            if plain != text:
                hints[written] = text
        for key, port in sorted(uses, key=lambda use: use[1].direction == "out"):
            board.entry(key, element).use(PORT_USES.get((extern.name, port.name), port.direction), port.type)
        return tuple(arguments)

    def _literal(
        self, text: str, port: Symbol, extern: Extern, element: Element, board: Blackboard
    ) -> tuple[Expr, str]:
        if not fits(text, port.type):
            element.refuse(f"'{port.name}' of {extern.name} must be {port.type}, not \"{text}\"")
        if port.name in SCRIPT_PORTS.get(extern.name, ()):
            self._use_script(text, element, board)
        value = literal(from_text(text, port.type))
        return value, spelling(extern.name, port.name, value)

    def _use_script(self, code: str, element: Element, board: Blackboard) -> None:
        try:
            uses = parse_script(code).uses
        except InputError as error:
            element.refuse(error.message)
        for key, writes in uses:
            board.entry(key, element).use("out" if writes else "in")

    def _subtree(self, element: Element, board: Blackboard, hints: dict[str, str]) -> Node:
        tree = self.project.tree(name_of(element), element)
        del hints["ID"]
        if tree in self.boards and tree not in self.roots:
            element.refuse(f"the tree '{name_of(tree)}' contains itself")
        if element.children:
            element.refuse("a <SubTree> has no children")
        self._root(tree)
        inner = self.boards[tree]
        arguments = []
        implied = self._implied(element, inner)
        given = ports_of(element)
        remapping = given | {key: text for key, text in implied.items() if key not in given}
        self.remapped += len(remapping)
        if self.remapped > MAX_ENTRIES:
            element.refuse(f"subtrees may remap at most {MAX_ENTRIES:,} entries in all")
        for key, text in remapping.items():
            entry = inner.entry(key, element)
            if theirs := key_in(text, key):
                outer = board.entry(theirs, element)
                outer.include(entry)
                value = variable(outer.name)
                plain = f"{{{outer.key}}}"
            else:
                entry.remapped = True
                value = literal(from_text(text, entry.type))
                plain = spelling("", "", value)
            arguments.append(Argument(entry.name, replace(value, source=Source(element.line))))
            # A hint also tells a remapping that was written from one that would be implied anyway.
            is_implied = implied.get(key) == text or (theirs == key and "_autoremap" in hints)
            if key in given and (plain != text or is_implied):
                hints[key] = text
        call = Node("call", identifier(name_of(tree)), tuple(arguments), source=source_of(element, hints))
        return self._wrapped("SubTree", call, [])

    def _implied(self, element: Element, inner: Blackboard) -> dict[str, str]:
        """The remappings that a `<SubTree>` has unless it gives others."""
        keys = [entry.key for entry in inner.entries.values()]
        if from_text(element.attributes.get("_autoremap", "false"), BOOL) is True:
            return {key: f"{{{key}}}" for key in keys if not key.startswith("_")}
        defaults = defaults_of(self.project.subtree_models.get(name_of(element)))
        implied = {key: f"{{{key}}}" for key in keys if key.startswith("@")}
        return implied | {key: text for key, text in defaults.items() if text}

    def _wrapped(self, name: str, child: Node, arguments: list[Argument]) -> Node:
        self.externs.setdefault(name, from_signature(standard_nodes().signatures[name]))
        return Node("decorator", name, tuple(arguments), children=(child,), source=Source(child.source.line))

    def _skips(self, node: Node) -> bool:
        if node.kind == "call":
            return self.skipping[node.name]
        # A node of the language's own stands only over children that cannot be skipped.
        return node.kind in LEAF_KINDS and (may_skip(node) or any(map(self._skips, node.children)))


def _default_entries(extern: Extern) -> dict[str, str]:
    """A model may give a port an entry as its default."""
    hints = hints_in(extern.source)
    defaults = {port.name: hints.get(f"{port.name}.default", "") for port in extern.ports}
    return {port: text for port, text in defaults.items() if key_in(text, port)}


def _check_children(element: Element, extern: Extern) -> None:
    fewest, most = CHILDREN.get(extern.name) or KINDS[extern.kind].children
    if not fewest <= len(element.children) <= most:
        wanted = f"at least {fewest}"
        if most <= 7:
            wanted = " or ".join(map(str, range(fewest, most + 1)))
        element.refuse(f"{extern.name} takes {wanted} child node(s), not {len(element.children)}")
