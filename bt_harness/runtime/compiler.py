"""A checked spec to steps. Steps are remembered by node, so an edit rebuilds only the path to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple, cast

from bt_harness.runtime.behaviours import Outline
from bt_harness.runtime.controls import CONTROLS, under_reactive
from bt_harness.runtime.fusion import PLAIN_KINDS, TEMPLATES, Writer, marking_start
from bt_harness.runtime.jobs import offloaded
from bt_harness.runtime.observing import behind_behaviour, observed
from bt_harness.runtime.registry import Registry
from bt_harness.runtime.sites import Place, Site
from bt_harness.runtime.state import Step
from bt_harness.runtime.written import with_functions
from bt_harness.spec import Checker, Node, node_line
from bt_harness.spec.kinds import is_reactive
from bt_harness.spec.messages import shorten
from bt_harness.spec.scope import WITH_OWN_SYMBOLS, Scope

# CPython refuses source that nests 200 brackets deep, and expressions need their share.
_LEVELS_IN_ONE_FUNCTION = 24
_REMEMBERED_STEPS = 5_000


class Mode(NamedTuple):
    """How a node is to be run. Each mode gets steps of its own, so none pays for what it does not use."""

    fuse: bool = True
    behaviours: Literal["none", "unfused", "all"] = "none"
    """Which nodes have a py_trees node of their own."""
    observe: bool = False
    """Each node gets a span, for a trace, hooks or middleware."""
    visits: bool = False
    """Nodes mark that they ran, for a `Recording`."""
    blocking: bool = False
    """Synchronous leaves go to a thread: in a tool, and under a `timeout`."""
    in_thread: bool = False
    """The node runs in such a thread, which the run may abandon."""
    guarded: bool = False
    """There is a reactive node above."""


class Compiler:
    """Builds the steps of one checked spec, and of any other root for its entry tree."""

    def __init__(self, checker: Checker, library: Registry) -> None:
        entry = checker.spec.entry.name
        self.checker = checker
        self.place = Place(with_functions(library, checker.spec), checker, entry, checker.scopes[entry])
        # Each value holds its node, so that the node's id is not reused while it is remembered.
        self._steps: dict[tuple[int, Scope, Mode], tuple[Step, Node]] = {}
        self._plain: dict[tuple[int, bool], tuple[bool, Node]] = {}

    def compile(self, root: Node, mode: Mode) -> Step:
        if len(self._steps) + len(self._plain) > _REMEMBERED_STEPS:
            self._steps, self._plain = {}, {}
        site = Site(root, self.place)
        step = self._step(site, mode)
        return observed(site, None, step) if mode.observe else step

    def is_plain(self, root: Node) -> bool:
        """Whether a tree fuses into one function, and has no async leaf, generator or `Behaviour`."""
        return self._is_plain(Site(root, self.place), Mode())

    def outline(self, root: Node, mode: Mode) -> Outline:
        return self._outline(Site(root, self.place), mode)

    def _outline(self, site: Site, mode: Mode) -> Outline:
        node = site.node
        if node.name and node.kind != "each":
            name = node.name
        else:
            name = shorten(node_line(node).partition("\n")[0], 60)
        inner = self._below(site, mode)
        children = _children(site) if inner.behaviours != "none" else []
        return Outline(name, [self._outline(child, inner) for child in children])

    def _step(self, site: Site, mode: Mode) -> Step:
        key = id(site.node), site.place.scope, mode
        remembered = self._steps.get(key)
        if remembered is None:
            remembered = self._steps[key] = (self._build(site, mode), site.node)
        return remembered[0]

    def _build(self, site: Site, mode: Mode) -> Step:
        node = site.node
        is_fused = _has_template(node) and (not node.children or self._fuses(site, mode))
        if not is_fused and node.kind in CONTROLS:
            step = CONTROLS[node.kind](site, self._child_steps(site, mode))
            if mode.visits and not _has_template(node):
                return marking_start(node, step)
            return step
        threaded = is_fused and mode.blocking and self._can_block(site)
        if threaded:
            mode = mode._replace(blocking=False, in_thread=True)
        writer = Writer(abandonable=mode.in_thread, marks_visits=mode.visits)
        if is_fused:
            step = writer.step(self._inline(writer, site, mode._replace(behaviours="none"), 0))
        else:
            children = [writer.delegate(child) for child in self._child_steps(site, mode)]
            step = writer.step(TEMPLATES[node.kind](children))
        if threaded:
            step = offloaded(step)
        if _is_guarded_leaf(site, mode):
            return under_reactive(site, step)
        return step

    def _fuses(self, site: Site, mode: Mode) -> bool:
        if not mode.fuse or mode.observe or mode.behaviours == "all":
            return False
        # Leaves that wait need a step of their own only to be shown, or to stay out of a thread.
        return (mode.behaviours == "none" and not mode.blocking) or self._is_plain(site, mode)

    def _inline(self, writer: Writer, site: Site, mode: Mode, level: int) -> str:
        """A subtree as one expression, which delegates to a step for each node that cannot be fused."""
        is_apart = not _has_template(site.node) or _is_guarded_leaf(site, mode)
        if level > 0 and (is_apart or (site.node.children and level == _LEVELS_IN_ONE_FUNCTION)):
            return writer.delegate(self._step(site, mode))
        if not site.node.children:
            return writer.leaf(site)
        parts = [self._inline(writer, child, mode, level + 1) for child in _children(site)]
        return f"({TEMPLATES[site.node.kind](parts)})"

    def _child_steps(self, site: Site, mode: Mode) -> list[Step]:
        inner, children = self._below(site, mode), _children(site)
        steps = []
        for index, child in enumerate(children):
            step = self._step(child, inner)
            if inner.observe:
                step = observed(child, index, step)
            if inner.behaviours != "none":
                step = behind_behaviour(index, step)
            steps.append(step)
        return steps

    def _below(self, site: Site, mode: Mode) -> Mode:
        """The mode of a node's children."""
        if site.node.kind == "timeout":
            return mode._replace(blocking=True)
        if is_reactive(site.node):
            return mode._replace(guarded=True)
        if mode.behaviours == "unfused" and self._is_plain(site, mode):
            return mode._replace(behaviours="none")
        return mode

    def _is_plain(self, site: Site, mode: Mode) -> bool:
        node = site.node
        key = id(node), mode.guarded
        remembered = self._plain.get(key)
        if remembered is None:
            if node.kind in ("action", "condition"):
                plain = not (site.leaf.is_async or site.leaf.is_stateful or _is_guarded_leaf(site, mode))
            else:
                plain = _has_template(node) and all(self._is_plain(child, mode) for child in _children(site))
            self._plain[key] = remembered = plain, node
        return remembered[0]

    def _can_block(self, site: Site) -> bool:
        place = site.place
        library = cast(Registry, place.checker.catalog)
        leaves = [library.leaves[name] for name in place.checker.facts(site.node, place.scope).leaves]
        return any(not leaf.is_async and not leaf.signature.pure for leaf in leaves)


def _has_template(node: Node) -> bool:
    return node.kind in PLAIN_KINDS and not is_reactive(node)


def _is_guarded_leaf(site: Site, mode: Mode) -> bool:
    """A leaf that may be RUNNING under a reactive node."""
    return mode.guarded and site.node.kind in ("action", "condition") and site.leaf.signature.can_run


def _children(site: Site) -> list[Site]:
    node, place = site.node, site.place
    if node.kind == "call":
        checker, tree = place.checker.callee(node)
        if checker is not place.checker:
            # Each file sees its own functions, and no other's.
            place = replace(place, library=with_functions(cast(Registry, checker.catalog), checker.spec))
        place = replace(place, checker=checker, tree=tree.name, scope=checker.scopes[tree.name])
        return [Site(tree.root, place)]
    if node.kind not in WITH_OWN_SYMBOLS:
        return [Site(child, place) for child in node.children]
    return [
        Site(child, replace(place, scope=place.scope.of_child(node, index)))
        for index, child in enumerate(node.children)
    ]
