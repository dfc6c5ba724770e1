"""Import a BehaviorTree.CPP recovery tree, optimize it in a simulator, and print it as XML for Groot2.

python examples/recovery/improve.py > better.xml
"""

import argparse
import sys
from pathlib import Path

from robot import evaluate, library

from bt_harness.interop.btcpp import export_xml, import_xml
from meta_harness import Budget, optimize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--evaluations", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

result = optimize(
    import_xml(Path(__file__).with_name("tree.xml")).spec,
    evaluate,
    library=library,
    train=list(range(100)),
    test=list(range(1000, 1300)),
    budget=Budget(evaluations=options.evaluations),
    seed=options.seed,
)
xml, notes = export_xml(result.best_spec, library)
print(xml, end="")
print(result.summary(), *notes, sep="\n", file=sys.stderr)
