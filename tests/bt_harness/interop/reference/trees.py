"""Random trees of standard nodes, and their events here, to hold against BehaviorTree.CPP's own.

python trees.py PATH/TO/ticks COUNT            compare
python trees.py PATH/TO/ticks COUNT --record   write ticks.txt, which the tests replay
"""

import random
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from bt_harness import Harness, HarnessError, Library, Res, Status
from bt_harness.interop.btcpp import import_xml

RECORDED = Path(__file__).with_name("ticks.txt")
CONTROLS = """Sequence Fallback AsyncSequence AsyncFallback SequenceWithMemory ReactiveSequence
ReactiveFallback Parallel ParallelAll IfThenElse WhileDoElse TryCatch Switch2 Switch3"""
DECORATORS = """Inverter ForceSuccess ForceFailure Repeat RetryUntilSuccessful KeepRunningUntilFailure RunOnce
Precondition LoopDouble SkipUnlessUpdated WaitValueUpdate"""
LEAVES = (
    "Act Act Act Act Act Cond Cond Show Script Script ScriptCondition SetBlackboard WasEntryUpdated SubTree"
)


class Events(list):
    def __init__(self):
        self.counts = Counter()

    def next(self, id, plan):
        letter = plan[self.counts[id] % len(plan)]
        self.counts[id] += 1
        self.append(f"{id}{letter} ")
        return letter


library = Library()


@library.action
def Act(events: Res[Events], id: str, plan: str):
    events.append("+")
    try:
        while (letter := events.next(id, plan)) == "R":
            yield
    except GeneratorExit:
        events.append(f"{id}! ")
        raise
    return Status.SUCCESS if letter == "S" else Status.FAILURE


@library.condition
def Cond(events: Res[Events], id: str, plan: str) -> bool:
    return events.next(id, plan) == "S"


@library.condition
def Show(events: Res[Events], value: Any) -> bool:
    events.append("=unset " if value is None else f"={value + 0.0:g} ")
    return True


def events_of(spec):
    events, whole_ticks = Events(), ""
    unset = {symbol.name: None for symbol in spec.entry.inputs}
    with Harness(spec, library).start(unset, [events]) as run:
        for _ in range(10):
            try:
                events.append(run.tick().name[0] + "|")
            except HarnessError:
                return whole_ticks + "ERROR"
            whole_ticks = "".join(events)
    return whole_ticks


def tag(name, children=(), **attributes):
    written = "".join(f" {key}={quoteattr(str(value))}" for key, value in attributes.items())
    return f"<{name}{written}>{''.join(children)}</{name}>"


class RandomTree:
    def __init__(self, seed):
        self.random, self.ids = random.Random(seed), count()
        self.pick = lambda *options: self.random.choice(options)

    def document(self):
        def tree(name, start, depth):
            first = tag("RunOnce", [tag("Script", code=start)])
            return tag("BehaviorTree", [tag("Sequence", [first, self.node(depth, name == "Main")])], ID=name)

        trees = [tree("Main", "a := 0.0; b := 1.0; _c := 2.0", 3), tree("Sub", "_c := 0.0", 2)]
        return tag("root", trees, BTCPP_format=4, main_tree_to_execute="Main")

    def entry(self):
        return self.pick("a", "b", "_c")

    def number(self, depth=2):
        if depth == 0 or self.random.random() < 0.4:
            return self.pick(self.entry(), self.entry(), "@a", "1", "2", "0.5", "0x3", "-1")
        left, right = self.number(depth - 1), self.number(depth - 1)
        plain = [f"{left} + {right}", f"{left}-{right}", f"({left}) * 0.5", f"{left} / 2"]
        return self.pick(*plain, f"({self.test(0)} ? {left} : {right})", f"(6 & 3 | 8 ^ 1) - {left}")

    def test(self, depth=1):
        left, right = self.number(depth), self.number(depth)
        plain = f"{left} {self.pick('<', '<=', '==', '!=', '>', '>=')} {right}"
        others = [f"!({plain})", f"0 <= {plain}", f"{plain} && a < 3", f"b == '1' || {plain}"]
        return self.pick(plain, plain, plain, *others)

    def script(self):
        return f"{self.entry()} {self.pick(':=', '=', '+=', '-=')} {self.number()}" + self.pick(
            "", ";", "; a += 1"
        )

    def node(self, depth, is_main):
        if depth == 0 or self.random.random() < 0.2:
            name, size = self.pick(*LEAVES.split()[: None if is_main else -1]), 0
        elif self.random.random() < 0.4:
            name, size = self.pick(*DECORATORS.split()), 1
        else:
            name = self.pick(*CONTROLS.split())
            size = {"Switch2": 3, "Switch3": 4}.get(name) or self.pick(2, 3)
        attributes = self.ports(name)
        if self.random.random() < 0.15:
            attributes[self.pick("_skipIf", "_while", "_successIf", "_failureIf")] = self.test()
        if self.random.random() < 0.15:
            attributes[self.pick("_onSuccess", "_onFailure", "_onHalted", "_post")] = self.script()
        children = [self.node(depth - 1, is_main) for _ in range(size)]
        if name in ("IfThenElse", "WhileDoElse"):
            # There, any other test can answer from a status that was never reset.
            children[0] = tag("Cond", **self.ports("Cond"))
        return tag(name, children, **attributes)

    def ports(self, name):
        pick, pointer = self.pick, f"{{{self.entry()}}}"
        match name:
            case "Act" | "Cond":
                plan = "".join(self.random.choices("SSFRR" if name == "Act" else "SSF", k=pick(1, 3, 5)))
                return {"id": f"n{next(self.ids)}", "plan": plan}
            case "Show":
                return {"value": pick(pointer, pointer, "{item}")}
            case "Script" | "ScriptCondition":
                return {"code": self.script() if name == "Script" else self.test()}
            case "SetBlackboard":
                return {"output_key": "mode", "value": pick(0, 1, 2)}
            case "WasEntryUpdated" | "SkipUnlessUpdated" | "WaitValueUpdate":
                return {"entry": pointer}
            case "SubTree":
                remappings = [{"_autoremap": "true"}, {"a": "{b}", "b": "{=}"}, {"a": "{a}", "b": "2.5"}]
                return {"ID": "Sub", **pick(*remappings, {"_autoremap": "true", "a": "{_c}"})}
            case "Parallel":
                return {"success_count": pick(-1, -2, 1, 2), "failure_count": pick(-1, 1, 2)}
            case "ParallelAll":
                return {"max_failures": pick(-1, 1, 2)}
            case "TryCatch":
                return {"catch_on_halt": pick("true", "false")}
            case "Switch2" | "Switch3":
                return {"variable": "{mode}"} | {f"case_{n}": n - 1 for n in range(1, int(name[-1]) + 1)}
            case "Repeat" | "RetryUntilSuccessful":
                return {"num_cycles" if name == "Repeat" else "num_attempts": pick(-1, 0, 1, 2, 3)}
            case "RunOnce":
                return {"then_skip": pick("true", "false")}
            case "Precondition":
                return {"if": self.test(), "else": pick("SUCCESS", "FAILURE", "SKIPPED", "RUNNING")}
            case "LoopDouble":
                return {
                    "queue": "1;2.5",
                    "value": "{item}",
                    "if_empty": pick("SUCCESS", "FAILURE", "SKIPPED"),
                }
        return {}


if __name__ == "__main__":
    documents = [RandomTree(seed).document() for seed in range(int(sys.argv[2]))]
    theirs = subprocess.run(sys.argv[1], input="\n".join(documents), capture_output=True, text=True).stdout
    if "--record" in sys.argv:
        RECORDED.write_text(theirs)
    pairs = enumerate(zip(documents, theirs.splitlines(), strict=True))
    differing = [seed for seed, (xml, line) in pairs if events_of(import_xml(xml, (), library).spec) != line]
    print(f"{len(differing)} of {len(documents)} differ: {differing}")
