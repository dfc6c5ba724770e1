"""Rules for every model that a block of code uses, whoever made the model."""

from __future__ import annotations

import math
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bt_harness.errors import BudgetError, ConfigurationError, HarnessError, InputError, is_fatal
from bt_harness.models.cache import CallFile, Recorded, Samples
from bt_harness.models.ceiling import Ceiling
from bt_harness.runtime.usage import Usage, add_once, charged

if TYPE_CHECKING:
    from bt_harness.models.model import Model

current_scope: ContextVar[ModelScope | None] = ContextVar("model_scope", default=None)


class ModelScope:
    """A `with` block inside which every `Model` shares a ceiling, a cache, a meter and a recording.

    It follows the block into leaves, tasks and `asyncio.to_thread`, as any context variable does. A thread
    that you start yourself needs `contextvars.copy_context().run`. Scopes nest: the ceilings and meters of
    the outer ones still apply, and so does whatever the inner one leaves unset. Enter each scope once.

    Args:
        ceiling: Holds every request, and counts what `report_usage` reports.
        seed: Caches every request as `Model.cached(seed)` does, in place of any seed that a view has.
        usage: Gets the cost of every request once, cache hits included. By default a new `Usage`.
        like: Every model records or replays as this one does, and keeps its cache where this one does.
        cache: A file for the cache, in place of that of `like` or the global one.

    Attributes:
        error: The first error that `is_fatal`, even if code in the block caught it.
        outage: The first outage that outlasted a model's retries, even if code in the block caught it.
    """

    def __init__(
        self,
        ceiling: Ceiling | None = None,
        seed: int | str | None = None,
        usage: Usage | None = None,
        *,
        like: Model | None = None,
        cache: str | Path | None = None,
    ) -> None:
        self.usage = Usage() if usage is None else usage
        self.error: HarnessError | None = None
        self.outage: HarnessError | None = None
        self._ceilings: tuple[Ceiling, ...] = (ceiling,) if ceiling else ()
        self._meters: tuple[Usage, ...] = (self.usage,)
        self._samples = None if seed is None else Samples(seed)
        self._recording: Recorded | None = like._recording if like else None
        self._cache: CallFile | None = like._cache if like else None
        self._routes: object = like._routes if like else None
        if cache:
            self._cache = CallFile(Path(cache).absolute())

    def __enter__(self) -> Self:
        self._outer = outer = current_scope.get()
        if outer:
            self._ceilings += outer._ceilings
            self._meters += outer._meters
            self._samples = self._samples or outer._samples
            self._recording = self._recording or outer._recording
            self._cache = self._cache or outer._cache
            self._routes = self._routes or outer._routes
        if self._recording and not self._samples:
            self._samples = Samples(0)
        # The block is not the work of whichever run may have entered it.
        self._tokens = current_scope.set(self), charged.set(())
        return self

    def __exit__(self, *_: object) -> None:
        current_scope.reset(self._tokens[0])
        charged.reset(self._tokens[1])

    def _remember(self, error: HarnessError) -> None:
        if is_fatal(error):
            self.error = self.error or error
        elif error.retryable:
            self.outage = self.outage or error
        if self._outer:
            self._outer._remember(error)


def current_usage() -> Usage | None:
    """The nearest meter that `report_usage` would add to: a traced leaf's, a run's or a scope's, or None."""
    if meters := charged.get():
        return meters[-1]
    scope = current_scope.get()
    return scope.usage if scope else None


def report_usage(
    tokens: int | None = 0, usd: float | None = None, *, cached: bool = False, note: str = ""
) -> None:
    """Count what a call cost that did not go through a `Model`, such as one by another framework.

    From a leaf it counts toward the node, the run and the budget of a search; from an evaluator, toward the
    budget. Anywhere else it does nothing.

    Args:
        tokens: Input and output tokens together, or None if the server did not say.
        usd: Dollars. If tokens are given without it, their price is unknown.
        cached: The answer came from a cache. As with our own, it counts toward usage but no budget.
        note: A line for the trace, such as what the model was asked. A proposing model reads it.

    Raises:
        InputError: An amount is negative, or not a number.
        BudgetError: With this cost, the budget is passed.
        ConfigurationError: The budget is in a unit that was not reported.
    """
    for name, amount in [("tokens", tokens), ("usd", usd)]:
        if amount is None:
            continue
        if isinstance(amount, str) or not hasattr(amount, "__float__") or not 0 <= amount < math.inf:
            raise InputError(f"report_usage takes {name} as a number, zero or more, not {amount!r}")
    if note and (usage := current_usage()) and usage.notes is not None:
        usage.notes.append(str(note))
    if tokens is not None:
        tokens = int(tokens)
    if usd is not None or tokens == 0:
        usd = float(usd or 0)
    scope = current_scope.get()
    if scope is None:
        add_once(charged.get(), tokens, usd)
        return
    add_once((*charged.get(), *scope._meters), tokens, usd)
    if cached:
        return
    refusals = [_charge(ceiling, tokens, usd) for ceiling in dict.fromkeys(scope._ceilings)]
    for refusal in refusals:
        if refusal is not None:
            scope._remember(refusal)
            raise refusal


def _charge(ceiling: Ceiling, tokens: int | None, usd: float | None) -> HarnessError | None:
    """Add what is spent already. Returns the error that must stop any more of it."""
    for unit, amount, limit in [("tokens", tokens, ceiling.tokens), ("usd", usd, ceiling.usd)]:
        if amount is None and limit is not None:
            ceiling.spent.add(tokens or 0, usd or 0)
            return ConfigurationError(
                f"a budget in {unit} cannot hold, since a call's cost in {unit} is unknown; "
                f"give {unit} to report_usage, or set another kind of budget",
                code="unknown_price",
            )
    spent = ceiling.spent
    spent.add(tokens, usd)
    if ceiling.tokens is not None and (spent.tokens or 0) > ceiling.tokens:
        message = f"{spent.tokens:,} tokens are spent, and the budget is {ceiling.tokens:,}"
    elif ceiling.usd is not None and (spent.usd or 0) > ceiling.usd:
        message = f"${spent.usd:.4g} is spent, and the budget is ${ceiling.usd:g}"
    else:
        return None
    return BudgetError(message, context={"ceiling": ceiling.name})
