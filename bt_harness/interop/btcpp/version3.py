"""Files with no `BTCPP_format`, which is how version 3 wrote them, as version 4."""

from __future__ import annotations

import re
from collections.abc import Collection

from bt_harness.interop.btcpp.declarations import key_in, ports_of
from bt_harness.interop.btcpp.document import Element
from bt_harness.interop.btcpp.standard import SCRIPT_PORTS
from bt_harness.leaves.btcpp.entries import from_text
from bt_harness.spec.types import BOOL

_TAGS = {"SubTreePlus": "SubTree", "RetryUntilSuccesful": "RetryUntilSuccessful"}
_ATTRIBUTES = {
    ("Parallel", "threshold"): "success_count",
    ("Parallel", "success_threshold"): "success_count",
    ("Parallel", "failure_threshold"): "failure_count",
    ("SubTree", "__autoremap"): "_autoremap",
    ("SubTree", "__shared_blackboard"): "_autoremap",
}
_ONLY_IN_4 = {
    *SCRIPT_PORTS,
    *SCRIPT_PORTS["Conditions"],
    *("SequenceWithMemory", "ParallelAll", "_autoremap", "success_count", "failure_count"),
}
"""Tags and attributes."""
_ENTRY = re.compile(r"[^\W\d][\w./-]*")


def upgrade(trees: Collection[Element]) -> list[str]:
    """Rewrites, in place, what version 4 spells otherwise. Returns notes on what it did."""
    elements = [element for tree in trees for element in tree.children[0].walk()]
    tree_names = {tree.attributes["ID"] for tree in trees}
    seems_newer = any(_ONLY_IN_4 & {element.tag, *element.attributes} for element in elements)
    notes = []
    changed = []
    for element in elements:
        before = element.tag, dict(element.attributes)
        if element.tag in tree_names and not element.children and not seems_newer:
            element.tag, element.attributes["ID"] = "SubTree", element.tag
        if element.tag == "SubTree":
            _upgrade_remappings(element, seems_newer)
        element.tag = _TAGS.get(element.tag, element.tag)
        renamed = {key: _ATTRIBUTES.get((element.tag, key), key) for key in element.attributes}
        element.attributes = {renamed[key]: text for key, text in element.attributes.items()}
        if (element.tag, element.attributes) != before:
            changed.append(element)
        if element.tag == "SequenceStar" and not seems_newer:
            notes.append(f"{element.place}: after a halt, SequenceStar goes on; in version 3 it started over")
    if changed:
        message = (
            "with no BTCPP_format, this is read as version 3, and converted; it now ticks as in version 4"
        )
        notes.insert(0, f"{changed[0].place}: {message}")
    return notes


def _upgrade_remappings(subtree: Element, seems_newer: bool) -> None:
    """There, `goal="target"` is the entry `target`. In version 4 it is a text."""
    is_shared = from_text(subtree.attributes.get("__shared_blackboard", ""), BOOL) is True
    for port, text in ports_of(subtree).items():
        if is_shared:
            del subtree.attributes[port]
        elif text and key_in(text, port) is None:
            if seems_newer or not _ENTRY.fullmatch(text) or from_text(text) != text:
                subtree.refuse(
                    f'{port}="{text}" is an entry in version 3 and a literal in version 4, and the file '
                    f'does not say which; write {port}="{{{text}}}", or add BTCPP_format="4" to <root>'
                )
            subtree.attributes[port] = f"{{{text}}}"
