"""JSON Schemas from a tree's symbols, and annotations from a tool's JSON Schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

from bt_harness.runtime.values import Records, json_schema
from bt_harness.spec import Symbol, Tree

Schema = dict[str, Any]
STATUS_KEY = "meta-bt-harness/status"
"""In a result's `_meta`, so that a spec which calls a spec can tell a FAILURE from an error."""

_BASIC = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict}
_BOUNDS = {"minimum": Ge, "exclusiveMinimum": Gt, "maximum": Le, "exclusiveMaximum": Lt}
_MAX_DEPTH = 8


def input_schema(tree: Tree, records: Records) -> Schema:
    schema = _object_of(tree.inputs, records)
    for symbol in tree.inputs:
        if symbol.default is not None:
            schema["properties"][symbol.name]["default"] = symbol.default.to_python()
    required = [symbol.name for symbol in tree.inputs if symbol.default is None]
    return schema | {"required": required, "additionalProperties": False}


def output_schema(tree: Tree, records: Records) -> Schema:
    """None is required, since a tree may succeed before it has set them all."""
    declared = {symbol.name: symbol for symbol in tree.inputs + tree.symbols}
    return _object_of([declared.get(name, Symbol(name)) for name in tree.outputs], records)


def _object_of(symbols: Sequence[Symbol], records: Records) -> Schema:
    properties: dict[str, Schema] = {}
    shared: Schema = {}
    for symbol in symbols:
        schema = json_schema(symbol.type, records)
        shared |= schema.pop("$defs", {})
        may_be_null = schema and symbol.default is not None and symbol.default.to_python() is None
        properties[symbol.name] = {"anyOf": [schema, {"type": "null"}]} if may_be_null else schema
        if symbol.source.beside:
            properties[symbol.name]["description"] = symbol.source.beside.lstrip("# ")
    whole: Schema = {"type": "object", "properties": properties}
    if shared:
        whole["$defs"] = shared
    return whole


def resolved(schema: Any, root: Schema) -> Schema:
    """The schema behind references into `root`, such as `#/definitions/Size`. Empty if there is none."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict):
            break
        beside = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        if isinstance(reference := schema.get("$ref"), str):
            target = _pointed_at(reference, root)
        elif isinstance(parts := schema.get("allOf"), list) and len(parts) == 1:
            target = parts[0]  # Older drafts allow nothing beside a reference, so generators wrap it.
        else:
            return schema
        schema = target | beside if isinstance(target, dict) else beside
    return {}


def _pointed_at(reference: str, root: Schema) -> Any:
    """None if the reference leads nowhere in `root`. With an empty registry, nothing is fetched."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    try:
        return Registry[Any]().resolver_with_root(Resource.opaque(root)).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        return None


def annotation_of(schema: Any, root: Schema, depth: int = 0) -> Any:
    """A Python type for as much of a schema as a spec can check. The tool's server checks the rest."""
    if depth > _MAX_DEPTH:
        return Any
    schema = resolved(schema, root)
    kind = schema.get("type")
    options = schema.get("anyOf")
    if isinstance(kind, list):
        options = [schema | {"type": each} for each in kind]
    if isinstance(options, list):
        others = [
            option for option in options if not isinstance(option, dict) or option.get("type") != "null"
        ]
        if len(others) != 1:
            return Any
        only = annotation_of(others[0], root, depth + 1)
        if only is Any or len(options) == 1:
            return only
        return only | None
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(choices, list) and choices and all(isinstance(each, str | int | float) for each in choices):
        return Literal[tuple(choices)]
    if kind == "array":
        return list.__class_getitem__(annotation_of(schema.get("items"), root, depth + 1))
    bounds = [bound(schema[key]) for key, bound in _BOUNDS.items() if type(schema.get(key)) in (int, float)]
    basic = _BASIC.get(str(kind), Any)
    if bounds and basic in (int, float):
        return Annotated[(basic, *bounds)]
    return basic
