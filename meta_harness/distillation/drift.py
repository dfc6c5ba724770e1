"""Whether a distilled stage still agrees with its agent, on newer cases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness import Harness, NodeError
from bt_harness.fitted.files import file_name, find
from meta_harness.datasets.cases import EXPECTED
from meta_harness.datasets.copying import private_copy
from meta_harness.distillation.watching import Watch, sighting_in


@dataclass(frozen=True)
class Agreement:
    """How one distilled stage did. Of `reached` cases it answered `handled`, and `agreed` of those alike.

    Attributes:
        output: What the stage writes.
        promised: The share that was certified.
        has_drifted: The cases show, with 95% confidence, that the share is now lower.
    """

    output: str
    promised: float
    reached: int
    handled: int
    agreed: int
    has_drifted: bool

    def __str__(self) -> str:
        told = f"the fitted stage for '{self.output}' handles {self.handled:,} of {self.reached:,} cases"
        if self.handled:
            told += (
                f", with an agreement of {self.agreed / self.handled:.3f} ({self.promised:g} was certified)"
            )
        return f"{told}; agreement has drifted, so distill again" if self.has_drifted else told


def check_agreement(harness: Harness, cases: Sequence[Any]) -> list[Agreement]:
    """Compare each distilled stage that writes an output with the answers in some cases.

    The cases run only as far as the stage, and without actions that only have effects. For a spec with no
    such stage, nothing is run or imported, and the list is empty.

    Raises:
        ConfigurationError: A fitted file is missing or damaged.
    """
    entry, found = harness.spec.entry, []
    for _, node in entry.root.walk():
        name = file_name(node)
        if name and node.name == "classify" and set(node.targets) & set(entry.outputs):
            from bt_harness.fitted.classifier import load_classifier

            if promise := load_classifier(find(name, harness.spec.file)).promise:
                watch = Watch(harness)
                watch.targets = [(node, node.targets[0])]
                watch.runs_it = True
                found.append(_measure(watch, node.targets[0], promise["agreement"], cases))
    return [agreement for agreement in found if agreement.reached]


def stated_answer(harness: Harness, case: Mapping[str, Any], output: str) -> Any:
    """The answer that a case has for an output, or None."""
    is_input_too = any(symbol.name == output for symbol in harness.spec.entry.inputs)
    return case.get(EXPECTED + output, None if is_input_too else case.get(output))


def _measure(watch: Watch, output: str, promised: float, cases: Sequence[Any]) -> Agreement:
    from meta_harness.proposers.fitting.answers import key_of

    reached = handled = agreed = 0
    for case in cases:
        wanted = stated_answer(watch.harness, case, output) if isinstance(case, Mapping) else None
        if wanted is None:
            continue
        try:
            sighting = sighting_in(watch.harness, private_copy(case))
        except NodeError:  # Scoring reports errors.
            continue
        if sighting is None:
            continue
        reached += 1
        if sighting.answer is not None:
            handled += 1
            if key_of(sighting.answer) == key_of(wanted):
                agreed += 1
    return Agreement(output, promised, reached, handled, agreed, _has_drifted(agreed, handled, promised))


def _has_drifted(agreed: int, handled: int, promised: float) -> bool:
    if agreed >= promised * handled:
        return False  # The usual case, which need not wait for scipy to load.
    from meta_harness.proposers.fitting.certificate import upper_bound

    return upper_bound(agreed, handled) < promised
