"""`import` and `export`: BehaviorTree.CPP v4 XML to a spec and back."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bt_harness.interop.btcpp import export_xml, import_xml
from meta_harness.cli.options import LibraryOptions, SpecArgument


def import_tree(
    trees: Annotated[
        list[Path],
        Argument(
            metavar="TREE.xml...", help="A BehaviorTree.CPP file, and any others that hold its subtrees."
        ),
    ],
    models: Annotated[
        list[Path] | None,
        Option(
            "--models", metavar="NODES.xml", help="A <TreeNodesModel> of the custom nodes. May be repeated."
        ),
    ] = None,
    *,
    leaves: LibraryOptions,
) -> None:
    spec, notes = import_xml(trees, models or (), leaves.library if leaves.names_a_library else None)
    _print(str(spec), notes)


def export_tree(spec: SpecArgument, leaves: LibraryOptions) -> None:
    _print(*export_xml(spec, leaves.library))


def _print(text: str, notes: list[str]) -> None:
    print(text, end="")
    for note in notes:
        print(note, file=sys.stderr)
