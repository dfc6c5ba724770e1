"""The POLARIS pipeline as a proposer: several readings of the evidence are sifted into one set of edits."""

from __future__ import annotations

from pathlib import Path

import trio

from bt_harness import ConfigurationError, Harness, Model, ModelError, Spec, polaris
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.reflection import ModelProposer
from meta_harness.proposers.reflection.replies import Conversation


class CouncilProposer:
    """A proposer that puts the model proposer's briefing to a POLARIS pipeline. It uses `proposer_model`.

    A turn takes six calls or more in place of one, so it pays only where evaluations cost far more than that.

    Args:
        spec: The pipeline, in place of `specs/polaris/proposer.bt`.

    Raises:
        SpecError: `spec` is invalid.
    """

    name = "council"

    def __init__(self, spec: str | Path | Spec | None = None) -> None:
        self.spec = Harness(spec or polaris.polaris_spec("proposer"), polaris.library).spec

    async def propose(self, search: SearchView) -> list[Proposal]:
        """Debate one set of edits. If `search` has no `proposer_model`, it raises `ConfigurationError`."""
        if search.proposer_model is None:
            raise ConfigurationError("the council needs a model to propose with; pass proposer_model=…")
        await trio.lowlevel.checkpoint()  # Naming trio here has the search run this under it.
        return await _Chair(search.proposer_model, self.spec).propose(search)


class _Chair(ModelProposer):
    name = CouncilProposer.name

    def __init__(self, model: Model, spec: Spec) -> None:
        super().__init__(model)
        self._spec = spec

    def _open(self, system: str) -> Conversation:
        return _Debated(self._model, system, self._spec)


class _Debated(Conversation):
    """The council answers first. For a look or a repair, one call is enough."""

    def __init__(self, model: Model, system: str, spec: Spec) -> None:
        super().__init__(model, system)
        self._council = Harness(spec, polaris.library, model)

    async def _answer(self) -> str:
        if len(self.messages) > 1:
            return await super()._answer()
        as_text = polaris.Strategies(synthesize=polaris.Strategy(read=lambda reply, _: reply))
        inputs = {"question": self.messages[0]["content"], "context": self.system}
        try:
            return polaris.concluded(await self._council.arun(inputs, [as_text])).answer
        except ModelError as error:
            if error.code in polaris.HALT_REASONS and not error.retryable:
                raise ValueError(error.message) from error
            raise
