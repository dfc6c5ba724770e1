"""Import a BehaviorTree.CPP recovery tree, optimize it in a simulator, and print it as XML for Groot2.

python examples/recovery/improve.py > better.xml
"""

import argparse
import sys
from functools import lru_cache
from pathlib import Path

from robot import evaluate, library

from bt_harness import Harness, InputError, Spec
from bt_harness.interop.btcpp import export_xml, import_xml
from meta_harness import Budget, Score, optimize


@lru_cache(maxsize=256)
def why_not_xml(spec: Spec) -> str:
    try:
        export_xml(spec, library)
    except InputError as refusal:
        return str(refusal)
    return ""


def evaluate_if_xml(harness: Harness, seed: int) -> Score:
    """A spec can say more than XML can, and such a tree would be of no use on the robot."""
    refusal = why_not_xml(harness.spec)
    return Score(0.0, refusal) if refusal else evaluate(harness, seed)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--evaluations", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

result = optimize(
    import_xml(Path(__file__).with_name("tree.xml")).spec,
    evaluate_if_xml,
    library=library,
    train=list(range(100)),
    test=list(range(1000, 1300)),
    budget=Budget(evaluations=options.evaluations),
    seed=options.seed,
)
xml, notes = export_xml(result.best_spec, library)
print(xml, end="")
print(result.summary(), *notes, sep="\n", file=sys.stderr)
