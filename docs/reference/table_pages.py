"""The pages that come from the program's own tables: leaves, node kinds and commands."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pkgutil import resolve_name
from typing import Any

import typer

from bt_harness import Library
from bt_harness.leaves import add_agent, add_shell
from bt_harness.polaris import add_polaris
from bt_harness.sessions import add_ask_person
from bt_harness.spec import KINDS, Kind, Signature, literal, print_expr
from bt_harness.spec.model import MAX_NODES
from meta_harness import cli

SHARED_BY = 5
"""An option that so many commands take is explained once."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def leaves(meanings: dict[str, str], faults: list[str]) -> Iterator[str]:
    """Each built-in leaf. A parameter that neither its docstring nor `meanings` explains adds a fault."""
    shared = [(f"`{name}`", meaning) for name, meaning in meanings.items() if "." not in name]
    yield "These parameters mean the same wherever a leaf's own text does not explain them."
    yield table(["Parameter", "Meaning"], shared)
    for leaf, source in _built_in_leaves():
        yield f"## {leaf.name}"
        yield f"`{leaf.kind}`, {source}."
        yield leaf.doc.partition(" The command must start")[0]  # The rest of shell's names what was allowed.
        items = []
        for parameter in leaf.parameters:
            item = f"- `{parameter}`"
            if meaning := meanings.get(f"{leaf.name}.{parameter.name}"):
                item += f": {meaning}"
            elif not re.search(f"`{parameter.name}[`=]", leaf.doc) and parameter.name not in meanings:
                faults.append(f"contents.toml: the leaf {leaf.name} does not explain `{parameter.name}`")
            items.append(item)
        yield "\n".join(items)


def _built_in_leaves() -> Iterator[tuple[Signature, str]]:
    def add_some_agent(library: Library) -> None:
        add_agent(library, allow=["shell"])

    def add_some_shell(library: Library) -> None:
        add_shell(library, allow=[f'"{sys.executable}"'], directory=".")

    library = Library()
    for leaf in library.signatures.values():
        yield leaf, "in every `Library`"
    for source, add in [
        ("[`add_shell`](#add_shell)", add_some_shell),
        ("[`add_agent`](#add_agent)", add_some_agent),
        ("[`add_ask_person`](sessions.md#add_ask_person)", add_ask_person),
        ("[`add_polaris`](polaris.md#add_polaris)", add_polaris),
    ]:
        known = set(library.signatures)
        add(library)
        for name, leaf in library.signatures.items():
            if name not in known:
                yield leaf, f"after {source}"


def nodes() -> Iterator[str]:
    rows = [
        (f"`{kind.syntax}`", _children(kind), f"{kind.meaning[0].upper()}{kind.meaning[1:]}.")
        for kind in KINDS.values()
    ]
    yield table(["Node", "Children", "Meaning"], rows)
    yield "## Options"
    yield "Any node also takes `frozen=true`, which keeps a search from changing it or its children."
    rows = []
    for name, kind in KINDS.items():
        for option in kind.options or ():
            default = "" if option.default is None else f"`{print_expr(literal(option.default))}`"
            if option.required:
                default = "required"
            rows.append(
                (f"`{name}`", f"`{option.name}`", f"`{option.type}`", str(option.range or ""), default)
            )
    yield table(["Node", "Option", "Type", "Range", "Default"], rows)


def _children(kind: Kind) -> str:
    fewest, most = kind.children
    if fewest == most:
        return str(fewest)
    return f"{fewest} or {'more' if most == MAX_NODES else most}"


def commands(faults: list[str]) -> Iterator[str]:
    """Each command of `bth`. An option with no help adds a fault."""
    parsers = {name: _parser(name) for name in cli.COMMANDS}
    rows = {name: [_option_row(each) for each in _options(parser)] for name, parser in parsers.items()}
    takers = defaultdict(list)
    for name, own in rows.items():
        for row in own:
            takers[row].append(name)
    shared = [row for row, names in takers.items() if len(names) >= SHARED_BY and row[0].startswith("`-")]
    faults += [f"bth {names[0]}: {row[0]} has no help" for row, names in takers.items() if not row[1]]

    summaries = [(f"[`bth {name}`](#bth-{name})", summary) for name, (_, summary) in cli.COMMANDS.items()]
    yield table(["Command", "Purpose"], summaries)
    for name, parser in parsers.items():
        yield f"## bth {name}"
        yield inspect.cleandoc(parser.help).replace("\b\n", "")
        if own := [row for row in rows[name] if row not in shared]:
            yield table(["Argument or option", "Meaning"], own)
        if flags := [f"{row[0].split()[0].rstrip('`,')}`" for row in rows[name] if row in shared]:
            yield f"It also takes these [shared options](#shared-options): {', '.join(flags)}."
    yield "## Shared options"
    yield table(["Option", "Meaning"], shared)


def _parser(name: str) -> Any:
    target, summary = cli.COMMANDS[name]
    command = cli._for_typer(resolve_name(target))
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, help=command.__doc__ or summary)(command)
    return typer.main.get_command(app)


def _options(parser: Any) -> list[Any]:
    return [parameter for parameter in parser.params if not parameter.hidden]


def _option_row(parameter: Any) -> tuple[str, str]:
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ())) or parameter.name.upper()
    if parameter.param_type_name == "argument":
        usage = f"{value}…" if parameter.nargs == -1 else value
        if not parameter.required:
            usage = f"[{usage}]"
    else:
        usage = ", ".join([*parameter.opts, *parameter.secondary_opts])
        if not parameter.is_flag:
            usage += f" {value}"

    meaning = parameter.help or ""
    if meaning and parameter.required and parameter.param_type_name == "option":
        meaning += " Required."
    if meaning and parameter.default is not None and not isinstance(parameter.default, bool):
        meaning += f" Default: `{getattr(parameter.default, 'value', parameter.default)}`."
    if meaning and parameter.envvar:
        meaning += f" Also `{parameter.envvar}`."
    return f"`{usage}`", meaning
