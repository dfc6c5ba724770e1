"""A checked spec, compiled for each way of running it when that is first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import Any

from bt_harness.runtime.compiler import Compiler, Mode
from bt_harness.runtime.context import NodeContext
from bt_harness.runtime.hooks import Hook, Middleware
from bt_harness.runtime.registry import Registry
from bt_harness.runtime.resources import Need
from bt_harness.runtime.state import Step
from bt_harness.runtime.usage import Usage
from bt_harness.runtime.values import Header
from bt_harness.spec import LEAF_KINDS, Checker, Spec
from bt_harness.spec.messages import fail, in_file

PASSES_BEFORE_FUSING = 100
"""An edited spec runs node by node at first: fusing costs about as much as it saves in this many passes."""


@dataclass(frozen=True)
class Settings:
    """The options of a `Harness` that its runs need."""

    fuse: bool
    tick_period: float
    hooks: Sequence[Hook]
    middleware: Sequence[Middleware]


@dataclass(eq=False)
class Recording:
    """A cheap record of everything that a harness ran, for a search to learn from."""

    trace: bool = False
    visits: set[int] = field(default_factory=set)
    runs: list[Any] = field(default_factory=list)
    """The first `Run`s, each with the inputs that it was given."""
    count: int = 0
    errors: list[Any] = field(default_factory=list)
    resources: list[object] = field(default_factory=list)
    """What callers gave to its first runs and to their sessions."""
    usage: Usage = field(default_factory=Usage)
    """What its runs have spent on models, all together."""


class Program:
    """A spec with its library: what was learned by checking it, and its steps for each `Mode`."""

    def __init__(self, spec: Spec, library: Registry, original: Program | None = None) -> None:
        """`original` lends what it has checked and compiled, if only the entry tree's root differs."""
        self.spec, self.library = spec, library
        if original is not None and _same_but_for_the_root(spec, original.spec):
            self.compiler: Compiler = original.compiler
            self.header: Header = original.header
            self.facts = self.compiler.checker.check_root(spec.entry.root)
        else:
            self.compiler = Compiler(Checker(spec, library), library)
            self.facts = self.compiler.checker.check()
            self.header = self.compiler.place.header(spec.entry)
        self.cold_passes = 0 if original is None else PASSES_BEFORE_FUSING
        self.needs = self._needs()
        self.needed_types = tuple(self.needs)
        self._steps: dict[Mode, Step] = {}

    def step(self, mode: Mode) -> Step:
        """The root's step for one pass. The first passes of an edited spec get one that is not fused."""
        if self.cold_passes > 0 and mode.fuse:
            self.cold_passes -= 1
            mode = mode._replace(fuse=False)
        step = self._steps.get(mode)
        if step is None:
            step = self._steps[mode] = self.compiler.compile(self.spec.entry.root, mode)
        return step

    def _needs(self) -> dict[type, Need]:
        needs: dict[type, Need] = {}
        for name in sorted(self.facts.leaves):
            leaf = self.library.leaves.get(name) or self._refuse_extern(name)
            for kind in leaf.signature.needs:
                if kind is not NodeContext and (kind not in needs or leaf.loop):
                    needs[kind] = Need(name, leaf.loop)
        return needs

    def _refuse_extern(self, name: str) -> Any:
        nodes = (node for tree in self.spec.trees for _, node in tree.root.walk())
        node = next((n for n in nodes if n.kind in LEAF_KINDS and n.name == name), self.spec.entry.root)
        with in_file(self.spec.file):
            fail(node.source, f"'{name}' is declared `extern`, and cannot run until the library supplies it")


def _same_but_for_the_root(spec: Spec, other: Spec) -> bool:
    """Whether two specs differ in nothing but the root of their entry trees."""
    # Errors name the file, and fitted files are looked for beside it. An edit given as text keeps the file.
    if spec.file not in (other.file, "<spec>"):
        return False
    headers = [(tree.name, tree.inputs, tree.outputs, tree.symbols) for tree in (spec.entry, other.entry)]
    if headers[0] != headers[1] or spec.externs != other.externs:
        return False
    if len(spec.trees) != len(other.trees) or not all(map(is_, spec.trees[1:], other.trees[1:])):
        return False
    # A function's errors name its lines, so it must stand where it stood.
    functions = [[(each.text, each.source.line) for each in file.functions] for file in (spec, other)]
    return functions[0] == functions[1]
