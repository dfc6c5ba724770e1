import subprocess
import sys
from pathlib import Path

from bt_harness import Harness
from bt_harness.interop.btcpp import import_xml
from meta_harness.loading import load_function, load_library

EXAMPLE = Path(__file__).parents[3] / "examples" / "recovery"


def test_an_imported_spec_needs_no_library(bth):
    bth.write("tree.xml", '<root><BehaviorTree ID="T"><Go to="{goal}" how="é"/></BehaviorTree></root>')
    bth.write("nodes.xml", '<root><TreeNodesModel><Condition ID="Go"/></TreeNodesModel></root>')
    assert "tree.xml:1: no model describes Go" in bth("import", "tree.xml").err
    code, spec, notes = bth("import", "tree.xml", "--models", "nodes.xml")
    assert (code, notes, "condition Go" in spec) == (0, "", True)
    bth.write("tree.bt", spec)
    assert [bth(command, "tree.bt").code for command in ("check", "show", "score")] == [0, 0, 0]
    assert '<Go to="{goal}" how="é"/>' in bth("export", "tree.bt").out


def test_bad_files_print_nothing_but_their_fault(bth):
    bth.write("each.bt", "tree t(xs: list)\n  each x in xs\n    check x\n")
    for words, named in [(("import", "router.bt"), "not well-formed"), (("export", "each.bt"), "`each`")]:
        code, out, err = bth(*words)
        assert (code, out, named in err) == (2, "", True)


def test_the_recovery_example_exports_a_better_tree(bth):
    command = [sys.executable, EXAMPLE / "improve.py", "--evaluations", "6000"]
    better = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    library, evaluate = load_library(str(EXAMPLE / "robot.py")), load_function(str(EXAMPLE / "robot.py"))

    def score(xml):
        harness = Harness(import_xml(xml).spec, library)
        return sum(evaluate(harness, seed).objectives for seed in range(5000, 5200))

    assert score(better) > 1.2 * score(EXAMPLE / "tree.xml")
    assert 'name="DriveOrRecover"' in better


def test_a_tree_of_standard_nodes_is_optimized_with_no_library(bth):
    test, then = '<ScriptCondition code="n < 6"/>', '<SetBlackboard output_key="low" value="{}"/>'
    body = f"<IfThenElse>{test}{then.format('true')}{then.format('false')}</IfThenElse>"
    bth.write("tree.xml", f'<root><BehaviorTree ID="T">{body}</BehaviorTree></root>')
    bth.write("tree.bt", bth("import", "tree.xml").out)
    bth.write("cases.csv", "n,low\n" + "".join(f"{n},{str(n < 3).lower()}\n" for n in range(10)))
    assert bth("optimize", "tree.bt", "--cases", "cases.csv", "--target", 1, "--out", "best.bt").code == 0
    best = Harness(import_xml(bth("export", "best.bt").out).spec)
    assert [bool(best.run({"n": n}).outputs["low"]) for n in (2, 3)] == [True, False]
