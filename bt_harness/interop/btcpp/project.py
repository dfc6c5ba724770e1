"""The trees and node models of a file and of those that it includes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bt_harness.interop.btcpp import declarations
from bt_harness.interop.btcpp.declarations import DIRECTIONS, KINDS, name_of
from bt_harness.interop.btcpp.document import Element, read_document
from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.spec import Catalog, Extern
from bt_harness.spec.messages import suggest

MAX_FILES = 200


class Project:
    """`notes` names all that the spec will not hold."""

    def __init__(self, source: str | Path, models: Sequence[str | Path], library: Catalog) -> None:
        self.notes: list[str] = []
        self.trees: dict[str, Element] = {}
        self.models: dict[str, Element] = {}
        self.subtree_models: dict[str, Element] = {}
        self._files = {source.resolve()} if isinstance(source, Path) else set()
        self._own_models: set[str] = set()
        for other in models:
            self._add_models(read_document(other))
        self.root = read_document(source)
        self._add(self.root)
        self.main = self._main()
        self.externs = self._declare(library)

    def tree(self, name: str, user: Element) -> Element:
        if name not in self.trees:
            user.refuse(
                f"there is no tree '{name}'; {suggest(name, self.trees, 'add it, or <include> its file')}"
            )
        return self.trees[name]

    def _add(self, root: Element) -> None:
        for attribute in sorted(root.attributes.keys() - {"BTCPP_format", "main_tree_to_execute"}):
            self._leave_out(root, f"the attribute '{attribute}' of <root>")
        for element in root.children:
            if element.tag == "BehaviorTree":
                self._add_tree(element)
            elif element.tag == "include":
                self._include(element)
            elif element.tag == "TreeNodesModel":
                self._add_own_models(element)
            else:
                self._leave_out(element, f"<{element.tag}>")

    def _add_tree(self, tree: Element) -> None:
        name = tree.attributes.setdefault("ID", "MainTree")
        if self.trees.setdefault(name, tree) is not tree:
            tree.refuse(f"there is already a tree '{name}', at {self.trees[name].place}")
        if len(tree.children) != 1:
            tree.refuse(f"a <BehaviorTree> has one root node, not {len(tree.children)}")
        for element in tree.walk():
            if element.text:
                self._leave_out(element, f"the text inside <{element.tag}>")

    def _include(self, element: Element) -> None:
        if "ros_pkg" in element.attributes or not element.attributes.get("path") or not self._files:
            element.refuse(
                "an <include> needs a path, relative to the file that it is in; ros_pkg is not read"
            )
        path = Path(element.file).parent / element.attributes["path"]
        if not path.is_file():
            element.refuse(f"there is no file {path}")
        if path.resolve() not in self._files:
            self._files.add(path.resolve())
            if len(self._files) > MAX_FILES:
                element.refuse(f"at most {MAX_FILES} files may be included")
            self.notes.append(f"{element.place}: the trees of {path} are copied into the spec")
            self._add(read_document(path))

    def _add_models(self, root: Element) -> None:
        groups = [element for element in root.children if element.tag == "TreeNodesModel"]
        if not groups:
            root.refuse("there is no <TreeNodesModel> in this file of node models")
        for model in (model for group in groups for model in group.children):
            self._add_model(model)

    def _add_model(self, model: Element) -> None:
        if model.tag in KINDS:
            self.models[name_of(model)] = model
        elif model.tag == "SubTree":
            self.subtree_models[name_of(model)] = model

    def _add_own_models(self, group: Element) -> None:
        lost: dict[str, None] = {}
        for model in group.children:
            self._add_model(model)
            if model.tag not in KINDS:
                lost[f"<{model.tag}> models"] = None
            elif name_of(model) not in standard_nodes().leaves:
                self._own_models.add(name_of(model))
                lost |= dict.fromkeys(f"the attribute '{key}'" for key in model.attributes if key != "ID")
                if any(part.comments for part in model.walk()):
                    lost["comments"] = None
                for part in model.children:
                    if part.text or part.tag not in DIRECTIONS:
                        lost["descriptions of ports" if part.tag in DIRECTIONS else f"<{part.tag}>"] = None
        if lost:
            self._leave_out(group, f"in <TreeNodesModel>, {', '.join(lost)}")

    def _leave_out(self, element: Element, what: str) -> None:
        self.notes.append(f"{element.place}: not carried: {what}")

    def _main(self) -> Element:
        if not self.trees:
            self.root.refuse("there is no <BehaviorTree> in this file")
        if name := self.root.attributes.get("main_tree_to_execute"):
            return self.tree(name, self.root)
        called = {name_of(e) for tree in self.trees.values() for e in tree.walk() if e.tag == "SubTree"}
        first = next((name for name in self.trees if name not in called), next(iter(self.trees)))
        if len(self.trees) > 1:
            self.notes.append(f"{self.root.place}: there is no main_tree_to_execute, so {first} is the entry")
        return self.trees[first]

    def _declare(self, library: Catalog) -> dict[str, Extern]:
        """The custom nodes: those that are used, and those that the file itself declares."""
        standard, uses = standard_nodes().signatures, defaultdict(list)
        for tree in self.trees.values():
            for element in tree.children[0].walk():
                if element.tag != "SubTree" and name_of(element) not in standard:
                    uses[name_of(element)].append(element)
        externs, unknown = {}, []
        lowered = {name.lower(): name for name in standard}
        for name, elements in uses.items():
            if name in self.models:
                extern = declarations.from_model(self.models[name])
            elif name in library.signatures:
                extern = declarations.from_signature(library.signatures[name])
            else:
                extern = declarations.guessed(elements)
                unknown.append(name + (f" (not {lowered[name.lower()]})" if name.lower() in lowered else ""))
            externs[name] = declarations.fitted(extern, elements)
        if unknown:
            names = ", ".join(unknown)
            self.notes.append(f"{self.root.place}: no model describes {names}; kinds and ports are guessed")
        unused = sorted(self._own_models - externs.keys())
        return externs | {name: declarations.from_model(self.models[name]) for name in unused}
