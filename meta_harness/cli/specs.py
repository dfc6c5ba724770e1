"""The commands that read specs without running them: `check`, `fmt` and `show`."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from bt_harness import HarnessError, Node, check_spec, print_spec
from bt_harness.files import write_file
from bt_harness.fitted import files_of
from bt_harness.spec import load_spec, node_line, tree_line
from meta_harness.cli import FAILED, complain
from meta_harness.cli.options import LibraryOptions, SpecArgument, SpecsArgument, spec_files


def check(specs: SpecsArgument, leaves: LibraryOptions) -> int:
    catalog = leaves.library
    files = spec_files(specs)

    def check_file(file: Path) -> None:
        check_spec(spec := load_spec(file), catalog)
        files_of(spec)

    code = _for_each(files, check_file)
    if not code:
        valid = f"{len(files):,} specs are valid" if len(files) > 1 else f"{files[0]} is valid"
        print(valid, file=sys.stderr)
    return code


def fmt(
    specs: SpecsArgument,
    only_check: Annotated[
        bool, Option("--check", help="Change nothing; print the diff, and exit 1 if there is one.")
    ] = False,
) -> int:
    def format_file(file: Path) -> int:
        new = print_spec(load_spec(file))
        # CRLF and a BOM are the checkout's business, not the layout's.
        written = file.read_bytes().decode("utf-8-sig")
        old = written.replace("\r\n", "\n")
        if new == old:
            return 0
        if only_check:
            from difflib import unified_diff

            changes = unified_diff(old.splitlines(), new.splitlines(), str(file), str(file), lineterm="")
            print(*changes, sep="\n")
            print(f"{file} is not formatted; run `bth fmt` on it", file=sys.stderr)
            return FAILED
        write_file(file, new.replace("\n", "\r\n") if "\r\n" in written else new)
        print(f"formatted {file}", file=sys.stderr)
        return 0

    return _for_each(spec_files(specs), format_file)


def show(spec: SpecArgument, leaves: LibraryOptions) -> None:
    """Draw a spec as a tree. With --library, check it first."""
    loaded = load_spec(spec)
    if leaves.names_a_library:
        check_spec(loaded, leaves.library)
    drawings = ["\n".join([tree_line(tree), *_branches((tree.root,), "")]) for tree in loaded.trees]
    print(*drawings, *(function.text for function in loaded.functions), sep="\n\n")


def _branches(nodes: tuple[Node, ...], margin: str) -> Iterator[str]:
    for index, node in enumerate(nodes, 1):
        fork, below = ("└── ", "    ") if index == len(nodes) else ("├── ", "│   ")
        yield margin + fork + node_line(node).replace("\n", f"\n{margin}{below}")
        yield from _branches(node.children, margin + below)


def _for_each(files: list[Path], work: Callable[[Path], int | None]) -> int:
    """One bad file does not hide the next."""
    code = 0
    for file in files:
        try:
            code = max(code, work(file) or 0)
        except HarnessError as error:
            code = max(code, complain(error))
    return code
