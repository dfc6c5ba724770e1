"""What a search may spend, what it may edit, how it runs cases, and the constants that tune it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from bt_harness.errors import ConfigurationError
from bt_harness.spec import KINDS
from bt_harness.spec.messages import suggest

if TYPE_CHECKING:
    from meta_harness.search.batches import BatchPolicy
    from meta_harness.search.parents import ParentSelector
    from meta_harness.search.stopping import StoppingRule

LARGEST = 10**18
"""The run store keeps 64 bits."""
MOST_PROPOSALS = 5000


def require_positive(name: str, value: object, *, whole: bool = False, zero: bool = False) -> None:
    """Raise `ConfigurationError` unless `value` is a positive number, or None, which means no limit."""
    if value is None:
        return
    if isinstance(value, Real) and not isinstance(value, bool):
        number: Any = value
        if LARGEST < number < math.inf:
            raise ConfigurationError(f"{name} must be at most {LARGEST:.0e}")
        is_large_enough = number > 0 or (zero and number == 0)
        if is_large_enough and (not whole or isinstance(value, Integral)):
            return
    kind = "a whole number" if whole else "a number"
    least = "zero or more" if zero else "above zero"
    raise ConfigurationError(f"{name} must be {kind}, {least}, not {value!r}")


@dataclass(frozen=True)
class Budget:
    """Ceilings for a whole search, test cases included. None means no ceiling.

    Attributes:
        evaluations: Calls of the evaluator.
        seconds: Time by the wall clock. Only the test cases may run past it.
        tokens: Tokens of all models together: the agent's, the proposer's, and any that the evaluator uses.
        usd: Dollars, counted in the same way.
    """

    evaluations: int | None = None
    seconds: float | None = None
    tokens: int | None = None
    usd: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_positive(f"the budget's {name}", value, zero=name in ("tokens", "usd"))


@dataclass(frozen=True)
class Edits:
    """What a candidate may change.

    Attributes:
        structure: Whether nodes may be added, removed and moved.
        parameters: Whether arguments and numbers may change.
        prompts: Whether prompts may change.
        models: The names that a `model=` argument may take.
        actions: Actions with side effects that the search may call as it likes. Without them it adds only
            actions that are `pure`, ask a model, or act on a simulator.
        nodes: The kinds of node that it may add, such as `["sequence", "check"]`. None allows all.
        code: Whether it may write functions into the spec. By default it may, except in the meta tool and
            over MCP, where a spec travels as bare text.
        fitted: Whether it may add fitted leaves. The default is as for `code`; `max_nodes` rules them out.
    """

    structure: bool = True
    parameters: bool = True
    prompts: bool = True
    models: Sequence[str] = ()
    actions: Sequence[str] = ()
    nodes: Sequence[str] | None = None
    code: bool | None = None
    fitted: bool | None = None

    def __post_init__(self) -> None:
        for name in ("models", "actions", "nodes"):
            if isinstance(given := getattr(self, name), str):
                raise ConfigurationError(f"{name} is a list of names: write {name}=[{given!r}]")
            if given is not None:
                object.__setattr__(self, name, tuple(given))
        for kind in self.nodes or ():
            if kind not in KINDS:
                raise ConfigurationError(f"there is no kind of node named {kind!r}; {suggest(kind, KINDS)}")


@dataclass(frozen=True)
class Trials:
    """How cases are run.

    Attributes:
        timeout: Seconds for one case. By default it follows the slowest case seen.
        concurrency: Cases that one process runs at once: by default 1, or 16 for an async evaluator.
        failed_score: The first objective of a case that raised or hung. By default that ranks just below the
            worst real score.
        proposals: How many proposals are under way at once, and how many calls of a proposing model. By
            default that grows with the workers, unless the budget counts evaluations: then any number of
            workers gives the same run.
    """

    timeout: float | None = None
    concurrency: int | None = None
    failed_score: float | None = None
    proposals: int | None = None

    def __post_init__(self) -> None:
        require_positive("timeout", self.timeout)
        require_positive("concurrency", self.concurrency, whole=True)
        require_positive("proposals", self.proposals, whole=True)
        if (self.proposals or 0) > MOST_PROPOSALS:
            raise ConfigurationError(f"proposals must be at most {MOST_PROPOSALS:,}")


@dataclass(frozen=True)
class SearchConfig:
    """The constants and policies of the search. The defaults serve every problem; an ablation changes them.

    A step is one tick of `specs/meta.bt`, in which each race meets one batch of cases.
    """

    proposals: int = 8
    """Under way at once, where cases are free."""
    proposals_per_worker: int = 3
    """Under way for each worker, where that makes more and the budget does not count evaluations."""
    call_steps: int = 16
    """How many steps after it was asked an async proposer's answer is taken up."""
    call_spacing: int = 3
    """The steps between two such answers, so that each is raced while the others are still awaited."""
    most_credit: float = 4
    """By how many times its gains, or their lack, may change a proposer's share of the cost."""
    blind_share: float = 1 / 3
    """Where cases are paid for, what offline proposers may spend for each token of a proposing model."""

    racing: bool = True
    """Whether a candidate may be dropped before it has met every training case."""
    telling_cases: int = 12
    """The most weak cases of its parent that a candidate may meet without fixing one."""
    losses: int = 2
    """Cases that it may break before it has fixed one."""
    hearing: int = 8
    """The random cases that a model's edit meets before it may be dropped. A blind edit gets two."""
    skips_unreached: bool = True
    """Cases that an edit cannot have reached keep the parent's scores."""
    blame: bool = True
    """Random edits go where a failing case went."""
    fingerprints: bool = True
    """A spec that must behave like an earlier one is not evaluated."""

    niches: int = 200
    """The most parents that are kept for being best at something."""
    novelties: int = 200
    """The most parents that are kept for doing something new."""
    front_size: int = 50
    """The most trade-offs that are kept."""

    first_sample: int = 8
    """The cases whose cost is measured, and the size of the first sample if they cost tokens."""
    fruitless_spending: float = 4
    """The sample doubles once this many times the price of that has been spent without a gain."""

    false_promotions: float = 0.05
    """The chance that a noisy evaluator lets luck win against one best spec."""
    wins_per_loss: float = 3
    """A gain on validation that is too small to be significant must be this one-sided."""
    choices_per_node: float = 10
    """Or else its gain in training must beat the luckiest of so many choices for each node that it adds."""
    free_looks: int = 8
    """Failed validations after which a contender needs more and more evidence to be validated at all."""
    exception_support: int = 3
    """Wrong cases that an exception to a user's guarded branch must put right."""

    patience: int = 3000
    """Proposals without a gain that end a search whose budget would not."""
    patience_with_a_target: int = 50_000
    """The same for a search that has a target."""
    patience_when_paid: int = 100
    """The same for one that pays for a model, with no budget in tokens or dollars."""
    evaluations_against_a_classifier: int = 10_000
    """After so many, a search on text alone ends if rules score less in training than a classifier unseen."""
    proposals_against_a_classifier: int = 30
    """Or after so many proposals in a row with no gain, which comes first where cases are few."""
    trimming_share: float = 0.1
    """Of the evaluations that it took to reach the target, spent afterward on making the spec smaller."""
    progress_seconds: float = 0.1
    """The least time between two calls of `on_progress`, unless there is a gain."""

    parents: Callable[[], ParentSelector] | None = None
    """Makes the policy that chooses parents. By default `NicheParents`, or `LeaderParents` on a sample."""
    batches: Callable[[], BatchPolicy] | None = None
    """Makes the policy for how many training cases are run. By default `GrowingSample`."""
    stopping: Callable[[], StoppingRule] | None = None
    """Makes the policy that ends a search before its budget does. By default `Patience`."""
