"""BehaviorTree.CPP's standard nodes, for specs that do not declare them."""

from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.plugins import Plugin
from bt_harness.runtime import Registry


class StandardNodes(Plugin):
    name = "btcpp"

    def build(self, library: Registry) -> None:
        for name, leaf in standard_nodes().leaves.items():
            if name not in library.leaves:
                library.leaves[name] = leaf
                library.signatures[name] = leaf.signature
