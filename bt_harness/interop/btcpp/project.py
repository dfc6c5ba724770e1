"""The trees and node models of some files, and of those that they include."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bt_harness.errors import InputError
from bt_harness.interop.btcpp import declarations
from bt_harness.interop.btcpp.declarations import DIRECTIONS, KINDS, name_of
from bt_harness.interop.btcpp.document import Element, read_document
from bt_harness.interop.btcpp.hints import MISSING_TREE, source_of
from bt_harness.interop.btcpp.subtree_models import model_hints
from bt_harness.interop.btcpp.version3 import upgrade
from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.leaves.btcpp.entries import identifier
from bt_harness.spec import Catalog, Extern
from bt_harness.spec.messages import suggest

MAX_FILES = 200


class Project:
    """`notes` names all that the spec will not hold."""

    def __init__(self, sources: Sequence[str | Path], models: Sequence[str | Path], library: Catalog) -> None:
        self.notes: list[str] = []
        self.trees: dict[str, Element] = {}
        self.models: dict[str, Element] = {}
        self.subtree_models: dict[str, Element] = {}
        self._given = [source.resolve() for source in sources if isinstance(source, Path)]
        self._files: set[Path] = set()
        self._own_models: set[str] = set()
        self._missing_trees: dict[str, str] = {}
        """The name of the extern that stands for each."""
        for other in models:
            self._add_models(read_document(other))
        self.root = self._add_files(sources)
        if "BTCPP_format" not in self.root.attributes:
            self.notes += upgrade(self.trees.values())
        self.main = self._main()
        self._replace_missing_trees()
        self.externs = self._declare(library)

    def tree(self, name: str, user: Element) -> Element:
        if name not in self.trees:
            user.refuse(
                f"there is no tree '{name}'; {suggest(name, self.trees, 'add it, or <include> its file')}"
            )
        return self.trees[name]

    def _add_files(self, sources: Sequence[str | Path]) -> Element:
        """Returns the root of the first."""
        if len(sources) > MAX_FILES:
            raise InputError(f"at most {MAX_FILES} files may be given")
        roots = []
        for source in sources:
            if isinstance(source, Path):
                if source.resolve() in self._files:
                    continue
                self._files.add(source.resolve())
            roots.append(read_document(source))
            self._add(roots[-1], isinstance(source, Path))
        return roots[0]

    def _add(self, root: Element, is_file: bool) -> None:
        for attribute in sorted(root.attributes.keys() - {"BTCPP_format", "main_tree_to_execute"}):
            self._leave_out(root, f"the attribute '{attribute}' of <root>")
        for element in root.children:
            if element.tag == "BehaviorTree":
                self._add_tree(element)
            elif element.tag == "include":
                self._include(element, is_file)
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

    def _include(self, element: Element, is_in_file: bool) -> None:
        written = element.attributes.get("path") or element.refuse("an <include> needs a path")
        if "ros_pkg" in element.attributes or not is_in_file:
            if any(file.name == Path(written).name for file in self._given):
                return
            element.refuse(f"ros_pkg is not read, nor a path in text; give {written} as one more file")
        path = Path(element.file).parent / element.attributes["path"]
        if not path.is_file():
            element.refuse(f"there is no file {path}")
        if path.resolve() not in self._files:
            self._files.add(path.resolve())
            if len(self._files) > MAX_FILES:
                element.refuse(f"at most {MAX_FILES} files may be included")
            self.notes.append(f"{element.place}: the trees of {path} are copied into the spec")
            self._add(read_document(path), True)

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
        lost: list[str] = []
        for model in group.children:
            self._add_model(model)
            if model.tag == "SubTree":
                lost += _lost_within(model)
            elif model.tag not in KINDS:
                lost.append(f"<{model.tag}> models")
            elif name_of(model) not in standard_nodes().leaves:
                self._own_models.add(name_of(model))
                lost += [f"the attribute '{key}'" for key in model.attributes if key != "ID"]
                lost += _lost_within(model)
        if lost:
            self._leave_out(group, f"in <TreeNodesModel>, {', '.join(dict.fromkeys(lost))}")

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

    def _replace_missing_trees(self) -> None:
        """A tree that no file holds is the host's to supply, as an action is."""
        elements = [element for tree in self.trees.values() for element in tree.children[0].walk()]
        nodes = {name_of(element) for element in elements if element.tag != "SubTree"}
        taken = {*nodes, *self._own_models, *standard_nodes().leaves, *map(identifier, self.trees)}
        for element in elements:
            if element.tag == "SubTree" and (tree := name_of(element)) not in self.trees:
                if tree not in self._missing_trees:
                    name = tree
                    while name in taken:
                        name += "_"
                    taken.add(name)
                    self._missing_trees[tree] = name
                    advice = suggest(tree, self.trees, "give its file too, or supply it as an action")
                    self.notes.append(
                        f"{element.place}: there is no tree '{tree}', so it is `extern`; {advice}"
                    )
                element.tag = "Action"
                element.attributes["ID"] = self._missing_trees[tree]
        for tree in sorted(self.subtree_models.keys() - self.trees.keys() - self._missing_trees.keys()):
            self._leave_out(self.subtree_models[tree], f"the model of the tree '{tree}', which nothing calls")

    def _declare(self, library: Catalog) -> dict[str, Extern]:
        """The custom nodes: those that are used, and those that the file itself declares."""
        standard = standard_nodes().signatures
        uses = defaultdict(list)
        for tree in self.trees.values():
            for element in tree.children[0].walk():
                if element.tag != "SubTree" and name_of(element) not in standard:
                    uses[name_of(element)].append(element)
        externs = {}
        unknown = []
        lowered = {name.lower(): name for name in standard}
        trees = {name: tree for tree, name in self._missing_trees.items()}
        for name, elements in uses.items():
            if name in trees:
                hints = {MISSING_TREE: trees[name]} | model_hints(self.subtree_models.get(trees[name]))
                extern = Extern("action", name, source=source_of(elements[0], hints))
            elif name in self.models:
                extern = declarations.from_model(self.models[name])
            elif name in library.signatures:
                extern = declarations.from_signature(library.signatures[name])
            else:
                extern = declarations.guessed(elements)
                namesake = lowered.get(name.lower())
                unknown.append(f"{name} (not {namesake})" if namesake else name)
            externs[name] = declarations.widened(extern, elements)
        if unknown:
            names = ", ".join(unknown)
            self.notes.append(f"{self.root.place}: no model describes {names}; kinds and ports are guessed")
        unused = sorted(self._own_models - externs.keys())
        return externs | {name: declarations.from_model(self.models[name]) for name in unused}


def _lost_within(model: Element) -> list[str]:
    """What a node's model holds that a spec has no place for."""
    lost = []
    if any(part.comments for part in model.walk()):
        lost.append("comments")
    for part in model.children:
        if part.tag not in DIRECTIONS:
            lost.append(f"<{part.tag}>")
        elif part.text:
            lost.append("descriptions of ports")
    return lost
