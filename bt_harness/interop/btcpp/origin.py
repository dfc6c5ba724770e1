"""Holding a search on an imported tree to what XML, and the host that runs it, can express."""

from __future__ import annotations

import re
from functools import partial

from bt_harness.errors import InputError, SpecError
from bt_harness.interop.btcpp.controls import CONTROLS
from bt_harness.interop.btcpp.exporter import export_xml
from bt_harness.leaves.btcpp import standard_nodes
from bt_harness.origin import Origin
from bt_harness.runtime import Registry
from bt_harness.spec import LEAF_KINDS, Spec

# These have a form in XML, but one that acts a little differently.
_INEXACT_KINDS = {"loop", "retry", "call"}
_PLACE = re.compile(r".*?:\d+(:\d+)?: ")


def xml_origin(base: Spec, library: Registry) -> Origin | None:
    """None if the spec has since been edited into something that XML cannot carry."""
    try:
        accepted = _notes(base, library)
    except InputError:
        return None
    # The host has no leaf that is built into this library, unless the tree already calls it.
    own = library.leaves.keys() - library.replaceable
    leaves = frozenset({*own, *standard_nodes().leaves, *_leaves_in(base)})
    nodes = frozenset((CONTROLS.keys() | LEAF_KINDS) - _INEXACT_KINDS)
    objection = partial(_objection, library, leaves, accepted)
    return Origin("BehaviorTree.CPP XML", objection, nodes=nodes, leaves=leaves)


def _objection(library: Registry, leaves: frozenset[str], accepted: set[str], spec: Spec) -> str:
    if unknown := _leaves_in(spec) - leaves:
        return f"the BehaviorTree.CPP host has no node named {min(unknown)}"
    try:
        differences = _notes(spec, library) - accepted
    except (InputError, SpecError) as refusal:
        return _without_place(str(refusal).partition("\n")[0])
    return f"it would act otherwise as XML: {min(differences)}" if differences else ""


def _notes(spec: Spec, library: Registry) -> set[str]:
    return {_without_place(note) for note in export_xml(spec, library).notes}


def _without_place(message: str) -> str:
    return _PLACE.sub("", message, count=1)


def _leaves_in(spec: Spec) -> set[str]:
    nodes = (node for tree in spec.trees for _, node in tree.root.walk())
    return {str(node.name) for node in nodes if node.kind in LEAF_KINDS}
