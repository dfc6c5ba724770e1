"""Which actions have side effects, and which leaves a search may add."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from bt_harness import Model, Origin
from bt_harness.errors import ConfigurationError
from bt_harness.fitted.files import FITTED_LEAVES
from bt_harness.leaves.agent import guarded_actions, toolboxes
from bt_harness.runtime import NodeContext, Registry
from bt_harness.spec import Signature
from bt_harness.spec.messages import suggest
from meta_harness.config import Edits


class Actions:
    """What is safe to try with one library and one base spec.

    Args:
        library: What specs may call.
        known: The signatures of the library's leaves, and of those that the base spec declares.
        in_use: The names of the leaves that the base spec calls.
        edits: Its `actions` may be added whatever they do, unless an agent's rules guard them.
        has_model: Whether leaves that need a model can run.
        simulators: The names of the types of resource that the evaluator makes anew for each case.
        origin: What the source of the base spec can express.
    """

    def __init__(
        self,
        library: Registry,
        known: Sequence[Signature],
        in_use: Collection[str],
        edits: Edits,
        has_model: bool,
        simulators: Collection[str] = (),
        origin: Origin | None = None,
    ) -> None:
        names = [leaf.name for leaf in known]
        for name in edits.actions:
            if name not in names:
                raise ConfigurationError(f"there is no action named {name!r} to call; {suggest(name, names)}")
        self._built_in, self._edits, self._in_use = library.replaceable, edits, in_use
        self._guarded = guarded_actions(library)
        self._agents = {name: toolbox for name, toolbox in toolboxes(library).items() if name in in_use}
        acted_on = {
            need for leaf in known if leaf.name in in_use and leaf.kind == "action" for need in leaf.needs
        }
        self._simulators = {need for need in acted_on if need.__qualname__ in simulators}
        self._fitted = set(FITTED_LEAVES) & self._built_in
        runnable = [
            leaf
            for leaf in known
            if leaf.name in in_use or (leaf.name not in self._fitted and (has_model or not leaf.calls_model))
        ]
        expressible = [
            leaf for leaf in runnable if not origin or origin.leaves is None or leaf.name in origin.leaves
        ]
        self.addable = [leaf for leaf in expressible if self._is_safe(leaf)]
        """The leaves that an edit may put anywhere."""
        self.leaves = [leaf for leaf in runnable if leaf in self.addable or leaf.name in in_use]
        """Those, and the others that the base spec calls."""
        unused = [leaf for leaf in expressible if leaf not in self.leaves]
        self._unused = {leaf.name for leaf in unused}
        self.left_out = [leaf.name for leaf in unused if self.is_confined(leaf)]
        self.permitted = {leaf.name for leaf in self.leaves} | (self._fitted if edits.fitted else set())
        """The names that a candidate may call. A fitted leaf is of use only to the proposer that fits it."""

    def asks_a_model(self, leaf: Signature) -> bool:
        """Whether it does nothing but ask a model, as `llm` and the POLARIS layers do."""
        if leaf.name in self._built_in:
            return leaf.kind == "action"
        others = [need for need in leaf.needs if need not in (Model, NodeContext)]
        return bool(others) and not any(getattr(need, "side_effects", True) for need in others)

    def has_effects(self, leaf: Signature) -> bool:
        """Whether it is an action that may change something which outlasts an evaluation."""
        if leaf.kind != "action" or leaf.pure or self.asks_a_model(leaf):
            return False
        if leaf.name in self._agents:
            # To confirm a call may be to ask a person.
            return any(self.has_effects(tool) or tool.name in self._guarded for tool in self.acting_for(leaf))
        needs = set(leaf.needs) - {NodeContext}
        return not (needs and needs <= self._simulators)

    def acting_for(self, leaf: Signature) -> list[Signature]:
        """The tools of an agent that the base spec calls. Any other leaf acts for itself."""
        if leaf.name in self._agents:
            return [tool.signature for tool in self._agents[leaf.name].tools.values()]
        return [leaf]

    def is_confined(self, leaf: Signature) -> bool:
        """Whether it may run only where, and as, the base spec runs it."""
        if leaf.name in self._guarded:
            return True
        return self.has_effects(leaf) and leaf.name not in self._edits.actions

    def why_not(self, leaf: Signature) -> str:
        """Why a candidate may not call a leaf that is not among `leaves`."""
        if leaf.name in self._guarded:
            return "an agent's rules deny it, or want it confirmed"
        if leaf.name in self._unused:
            advice = f"allow it with Edits(actions=[{leaf.name!r}]) or --may-call"
            if leaf.name in self.left_out:
                return f"it may have side effects; {advice}"
            return f"the base spec does not use it; {advice}"
        if leaf.name in self._fitted:
            return "fitted leaves are ruled out in this search"
        if leaf.calls_model:
            return "it needs a model, and the agent was given none"
        return "the source of the base spec cannot express it"

    def _is_safe(self, leaf: Signature) -> bool:
        if self.is_confined(leaf) or leaf.name in self._fitted:
            return False
        is_users_model_leaf = self.asks_a_model(leaf) and leaf.name not in self._built_in
        return not is_users_model_leaf or leaf.name in (*self._in_use, *self._edits.actions)
