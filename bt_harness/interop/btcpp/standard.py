"""What converting needs to know of the standard nodes, beyond their signatures."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness.leaves.btcpp import SWITCHES, standard_nodes
from bt_harness.leaves.btcpp.entries import to_text
from bt_harness.spec import Expr, Node
from bt_harness.spec.model import MAX_NODES

NATIVE = {
    "Sequence": ("sequence", False),
    "Fallback": ("selector", False),
    "ReactiveSequence": ("sequence", True),
    "ReactiveFallback": ("selector", True),
    "IfThenElse": ("branch", False),
    "Inverter": ("invert", False),
    "ForceSuccess": ("optional", False),
}
"""The language's own kind for a tag, and whether it is reactive."""

CHILDREN = {"IfThenElse": (2, 3), "WhileDoElse": (2, 3), "TryCatch": (2, MAX_NODES)} | {
    name: (cases + 1, cases + 1) for name, cases in SWITCHES.items()
}

SCRIPT_PORTS = {
    "Script": ["code"],
    "ScriptCondition": ["code"],
    "Precondition": ["if_"],
    "Conditions": [parameter.name for parameter in standard_nodes().signatures["Conditions"].parameters],
}

PORT_USES = {
    ("SetBlackboard", "output_key"): "out",
    **{(name, "variable"): "watch" for name in SWITCHES},
    **{(name, "value"): "out" for name in standard_nodes().signatures if name.startswith("Loop")},
    **{(name, "entry"): "watch" for name in ("WasEntryUpdated", "SkipUnlessUpdated", "WaitValueUpdate")},
}
"""Where a port does less with its entry than its direction allows."""

_BARE_KEYS = {("SetBlackboard", "output_key"), ("UnsetBlackboard", "key")}


def spelling(node: str, port: str, value: Expr | str) -> str:
    """The usual text of a literal, or of a pointer to the entry with this key."""
    if isinstance(value, Expr):
        return to_text(value.to_python())
    return value if (node, port) in _BARE_KEYS else f"{{{value}}}"


def may_skip(node: Node) -> bool:
    """Whether a node may end as SKIPPED of its own accord, whatever its children do."""
    given = dict(node.arguments)
    statuses = [given[name] for name in ("else_", "if_empty") if name in given]
    return (
        node.name in ("RunOnce", "SkipUnlessUpdated")
        or bool(given.keys() & {"_skipIf", "_while"})
        or any(status.op == "name" or status.value == "SKIPPED" for status in statuses)
    )


def only_tests(nodes: Sequence[Node]) -> bool:
    """Whether these hold no action. Only then does a reactive node of ours act as BehaviorTree.CPP's does.

    Ours halts its running child before an earlier action starts, and theirs after.
    """
    kinds = {part.kind for node in nodes for _, part in node.walk()}
    return kinds <= {"condition", *(kind for kind, _ in NATIVE.values())}
