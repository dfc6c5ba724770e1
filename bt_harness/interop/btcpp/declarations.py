"""Node models, as `<TreeNodesModel>` has them and as `extern` lines do."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from bt_harness.interop.btcpp.document import Element
from bt_harness.interop.btcpp.hints import comments_in, hints_in, source_of
from bt_harness.leaves.btcpp.entries import from_text, identifier, to_text
from bt_harness.spec import Extern, Parameter, Signature, Symbol, Type, literal
from bt_harness.spec.scope import Scope
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR, list_of

MAX_PORTS = 100
KINDS = {"Action": "action", "Condition": "condition", "Control": "composite", "Decorator": "decorator"}
TAGS = {kind: tag for tag, kind in KINDS.items()}
_PORT_TAGS = {"in": "input_port", "out": "output_port", "inout": "inout_port"}
DIRECTIONS = {tag: direction for direction, tag in _PORT_TAGS.items()} | {"bidirectional_port": "inout"}
_CPP_NAMES = {INT: "int", FLOAT: "double", BOOL: "bool", STR: "std::string"}
_CPP_TYPES = {"double": FLOAT, "float": FLOAT, "bool": BOOL, "string": STR}
_CPP_INTEGER = re.compile(r"((unsigned|long|short|int) ?)+|u?int\d+(_t)?|size_t")
_NULL = literal(None)


def name_of(element: Element) -> str:
    """`<Wait/>` and `<Action ID="Wait"/>` are one node."""
    if element.tag not in (*KINDS, "SubTree", "BehaviorTree"):
        return element.tag
    return element.attributes.get("ID") or element.refuse(f"<{element.tag}> needs an ID")


def is_label(attribute: str) -> bool:
    return attribute in ("name", "ID") or attribute.startswith("_")


def ports_of(element: Element) -> dict[str, str]:
    return {key: text for key, text in element.attributes.items() if not is_label(key)}


def key_in(text: str, port: str) -> str | None:
    """The blackboard entry that a port's text points to."""
    if text in ("=", "{=}"):
        return port
    pointer = re.fullmatch(r"\{(.+)\}", text.strip(" "))
    return pointer[1] if pointer else None


def fits(text: str, kind: Type) -> bool:
    value = from_text(text, kind)
    if kind.item:
        return not text or all(fits(part, kind.item) for part in text.split(";"))
    return kind.accepts(Scope({}, {}).infer(literal(value)))


def from_signature(signature: Signature) -> Extern:
    return Extern(signature.kind, signature.name, tuple(map(_port, signature.parameters)), signature.returns)


def _port(parameter: Parameter) -> Symbol:
    default = None
    if not parameter.required and parameter.direction == "in":
        is_scalar = isinstance(parameter.default, str | int | float)
        default = literal(parameter.default) if is_scalar else _NULL
    kind = ANY if (parameter.type.item or parameter.type).is_record else parameter.type
    return Symbol(parameter.name, kind, default, cast(Any, parameter.direction))


def from_model(model: Element) -> Extern:
    ports: list[Symbol] = []
    hints: dict[str, str] = {}
    for element in model.children:
        if element.tag in DIRECTIONS:
            written = element.attributes.get("name") or element.refuse(f"<{element.tag}> needs a name")
            kind = _spec_type(element.attributes.get("type", ""))
            text = element.attributes.get("default")
            port = Symbol(identifier(written), kind, None, cast(Any, DIRECTIONS[element.tag]))
            if port.direction == "in":
                usable = text and key_in(text, written) is None and fits(text, kind)
                port = replace(port, default=literal(from_text(str(text), kind)) if usable else _NULL)
            ports.append(port)
            plain = _port_attributes(port)
            hints |= {f"{port.name}.{k}": v for k, v in element.attributes.items() if plain.get(k) != v}
    return Extern(KINDS[model.tag], name_of(model), tuple(ports), source=source_of(model, hints))


def guessed(uses: Sequence[Element]) -> Extern:
    """The declaration of a node that no model describes, from the tags and children of its uses."""
    name = name_of(uses[0])
    for use in uses:
        if use.tag in KINDS:
            return Extern(KINDS[use.tag], name)
    most_children = max(len(use.children) for use in uses)
    return Extern({0: "action", 1: "decorator"}.get(most_children, "composite"), name)


def widened(extern: Extern, uses: Sequence[Element]) -> Extern:
    """The declaration, taking all that its uses give. An unknown port that only gets entries may write."""
    ports = {port.name: port for port in extern.ports}
    hints = hints_in(extern.source)
    for use in uses:
        for written, text in ports_of(use).items():
            name = identifier(written)
            port = ports.get(name, Symbol(name, direction="inout"))
            if text and key_in(text, written) is None and port.direction != "out":
                fitting = port if fits(text, port.type) else Symbol(name)
                port = replace(fitting, direction="in", default=fitting.default or _NULL)
            ports[name] = port
            if len(ports) > MAX_PORTS:
                use.refuse(f"a node may have at most {MAX_PORTS} ports")
            if written != port_name(name):
                hints[f"{name}.name"] = written
    return replace(extern, ports=tuple(ports.values()), source=source_of(uses[0], hints))


def port_name(name: str) -> str:
    """`if_` is `if`."""
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def to_model(extern: Extern) -> Element:
    hints = hints_in(extern.source)
    ports = []
    for port in extern.ports:
        own = {key.partition(".")[2]: text for key, text in hints.items() if key.startswith(f"{port.name}.")}
        ports.append(Element(_PORT_TAGS[port.direction], _port_attributes(port) | own))
    return Element(TAGS[extern.kind], {"ID": extern.name}, ports, comments_in(extern.source))


def _port_attributes(port: Symbol) -> dict[str, str]:
    default = port.default and port.default.to_python()
    attributes = {"name": port_name(port.name)}
    if cpp_type := _cpp_type(port.type):
        attributes["type"] = cpp_type
    if default is not None:
        attributes["default"] = to_text(default)
    return attributes


def _spec_type(written: str) -> Type:
    name = written.replace("std::", "").strip()
    if vector := re.fullmatch(r"vector<([\w ]+)(,.*)?>", name):
        return list_of(_spec_type(vector[1]))
    return INT if _CPP_INTEGER.fullmatch(name) else _CPP_TYPES.get(name, ANY)


def _cpp_type(kind: Type) -> str:
    if kind.item in _CPP_NAMES:
        return f"std::vector<{_CPP_NAMES[kind.item]}>"
    return _CPP_NAMES.get(kind.base, "")
