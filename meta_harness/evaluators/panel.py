"""An evaluator for answers that cannot be checked: a flat POLARIS panel judges them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bt_harness import ConfigurationError, Harness, InputError, ModelError, Spec, Status, polaris
from bt_harness.spec.operations import as_text
from meta_harness.datasets.cases import inputs_of, wanted_columns
from meta_harness.evaluation.scores import Score


class Panel:
    """An evaluator for answers that cannot be checked: several judges rate them, from 0 to 1.

    A case is a dict of the tree's inputs. Any outputs in it are shown to the judges as a reference, and their
    reasons are the feedback. They use the harness's model, so a search's budget and cache cover them.

    Args:
        criteria: What a good answer is, such as `["correct", "polite"]`.
        models: Names among the `alternatives` of the harness's model, to share out among the judges.
        spec: The panel's own spec, in place of `specs/polaris/panel.bt`.

    Raises:
        ConfigurationError: `criteria` or `models` is not a list of strings.
        SpecError: `spec` is invalid.
    """

    def __init__(
        self,
        criteria: Sequence[str] = ("correct", "complete", "clear"),
        *,
        models: Sequence[str] = (),
        spec: str | Path | Spec | None = None,
    ) -> None:
        for name, texts in [("criteria", criteria), ("models", models)]:
            if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
                raise ConfigurationError(f"a panel's {name} are a list of strings, not {texts!r}")
        self.task = polaris.Task(criteria=list(criteria), models=list(models))
        self.spec = Harness(spec or polaris.polaris_spec("panel"), polaris.library).spec

    async def __call__(self, harness: Harness, case: Mapping[str, Any] | None) -> Score:
        """A case holds the tree's inputs. Any outputs in it are shown to the judges as a reference."""
        if case is None:
            case = {}
        if not isinstance(case, Mapping):
            raise InputError(f"a panel's cases are dicts of the tree's inputs, not {type(case).__name__}")
        if harness.model is None:
            raise ConfigurationError("a panel's judges use the harness's model; pass model=…")
        tree = harness.spec.entry
        inputs = inputs_of(tree, case)
        result = await harness.arun(inputs)
        if result.error is not None and result.outcome == "error":
            raise result.error
        # A pipeline's own deliberation is not part of its answer, and must not sway the judges.
        answer = _text({k: v for k, v in result.outputs.items() if not isinstance(v, polaris.Debate)})
        if result.status is not Status.SUCCESS or not answer.strip():
            return Score(0.0, "the tree gave no answer")
        reference = _text({name: case[name] for name in wanted_columns(tree) if name in case})
        asked = {
            "question": _text(inputs).strip() or f"The task is: {tree.name}",
            "answer": answer,
            "context": reference and f"A reference answer: {reference}",
            "task": self.task,
        }
        judged = await Harness(self.spec, polaris.library, harness.model).arun(asked)
        polls = [m for m in polaris.concluded(judged).messages if m.source_layer == "poll"]
        outages = [failure for poll in polls for failure in poll.metadata.failures if failure.retryable]
        if outages:
            # The other judges' mean would differ from the whole panel's, through no fault of the spec.
            raise ModelError(f"{outages[0].agent_id}: {outages[0].message}", code="outage", retryable=True)
        opinions = [opinion for poll in polls for opinion in getattr(poll.payload, "opinions", ())]
        opinions.sort(key=lambda opinion: opinion.score)
        reasons = [f"{opinion.agent_id} ({opinion.score:.1f}): {opinion.reasoning}" for opinion in opinions]
        return Score(judged.outputs["consensus"].score, "\n".join(reasons))


def _text(values: Mapping[str, Any]) -> str:
    if len(values) == 1:
        return as_text(*values.values())
    return "\n".join(f"{name}: {as_text(value)}" for name, value in values.items())
