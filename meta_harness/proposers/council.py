"""The POLARIS pipeline as a proposer: several readings of the evidence are sifted into one set of edits."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from bt_harness import ConfigurationError, Harness, Model, ModelError, Spec, polaris
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.reflection import ModelProposer
from meta_harness.proposers.reflection.replies import Conversation, Form


class CouncilProposer:
    """Puts the model proposer's main question to `spec`, by default `specs/polaris/proposer.bt`.

    A turn takes six calls or more in place of one, so it pays only where evaluations cost far more than that.
    """

    name = "council"

    def __init__(self, spec: str | Path | Spec | None = None) -> None:
        self.spec = Harness(spec or polaris.polaris_spec("proposer"), polaris.library).spec

    async def propose(self, search: SearchView) -> list[Proposal]:
        if search.proposer_model is None:
            raise ConfigurationError("the council needs a model to propose with; pass proposer_model=…")
        chair: _Chair = search.notes.setdefault(self, _Chair(search.proposer_model, self.spec))
        return await chair.propose(search)


class _Chair(ModelProposer):
    def __init__(self, model: Model, spec: Spec) -> None:
        super().__init__(model)
        self._spec = spec

    def _open(self, system: str, form: Form) -> Conversation:
        return _Debated(self._model, system, form, self._spec)


class _Debated(Conversation):
    """The council answers first. To repair an edit that the checker rejects, one call is enough."""

    def __init__(self, model: Model, system: str, form: Form, spec: Spec) -> None:
        super().__init__(model, system, form)
        self._council = Harness(spec, polaris.library, model)

    async def say(self, text: str) -> Any:
        if self._messages:
            return await super().say(text)
        as_edits = polaris.Strategy(schema=lambda _: self._form, read=lambda reply, _: json.dumps(reply))
        inputs = {"question": text, "context": self._system}
        try:
            result = await self._council.arun(inputs, [polaris.Strategies(synthesize=as_edits)])
            answer = polaris.concluded(result).answer
            self._messages += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
            return self._form.read(answer)
        except ValueError:
            return None
        except ModelError as error:
            if error.code in polaris.HALT_REASONS and not error.retryable:
                return None
            raise
