"""`import` and `export`: BehaviorTree.CPP v4 XML to a spec and back."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bt_harness.interop.btcpp import export_xml, import_xml
from meta_harness.cli.options import LibraryOption, PluginOption, SpecArgument, load_library


def import_tree(
    tree: Annotated[Path, Argument(metavar="TREE.xml", help="A BehaviorTree.CPP v4 file.")],
    models: Annotated[
        list[Path] | None,
        Option(
            "--models", metavar="NODES.xml", help="A <TreeNodesModel> of the custom nodes. May be repeated."
        ),
    ] = None,
    library: LibraryOption = None,
    plugins: PluginOption = None,
) -> None:
    spec, notes = import_xml(
        tree, models or (), load_library(library, plugins) if library or plugins else None
    )
    _print(str(spec), notes)


def export_tree(spec: SpecArgument, library: LibraryOption = None, plugins: PluginOption = None) -> None:
    _print(*export_xml(spec, load_library(library, plugins)))


def _print(text: str, notes: list[str]) -> None:
    # Both formats are UTF-8, whatever the locale.
    sys.stdout.buffer.write(text.encode())
    for note in notes:
        print(note, file=sys.stderr)
