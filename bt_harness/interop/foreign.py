"""Actions whose parameters are known only at run time, because they stand for tools elsewhere."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple, Union

from py_trees.common import Status

from bt_harness.leaves.btcpp.entries import identifier
from bt_harness.runtime import NodeContext, Registry, Res
from bt_harness.spec.operations import to_json

_CONTEXT = "_node_context"


class Input(NamedTuple):
    annotation: Any
    required: bool = True


def add_foreign_action(
    library: Registry,
    name: str,
    inputs: Mapping[str, Input],
    returns: Any,
    doc: str,
    call: Callable[[dict[str, Any], NodeContext], Awaitable[Any]],
) -> None:
    """`call` gets JSON under the tool's own names; an optional argument that is null is left out."""
    own_names = _own_names(inputs)

    async def action(**arguments: Any) -> Any:
        context = arguments.pop(_CONTEXT)
        given = {own_names[key]: value for key, value in arguments.items()}
        content = {key: value for key, value in given.items() if value is not None or inputs[key].required}
        return await call(to_json(content), context)

    parameter = inspect.Parameter
    declared = {own: inputs[key] for own, key in own_names.items()} | {_CONTEXT: Input(Res[NodeContext])}
    action.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            parameter(own, parameter.KEYWORD_ONLY, default=parameter.empty if each.required else None)
            for own, each in declared.items()
        ]
    )
    action.__annotations__ = {own: each.annotation for own, each in declared.items()}
    action.__annotations__["return"] = Any if returns is Any else Union[returns, Status]  # noqa: UP007
    action.__doc__ = doc
    library.action(action, name=name, loop="asyncio")


def _own_names(keys: Collection[str]) -> dict[str, str]:
    """Each input's key, by its name in a spec. Beside `max_age`, `max-age` is `max_age_2`."""
    exact = {key for key in keys if identifier(key) == key and key != _CONTEXT}
    names: dict[str, str] = {}
    for key in keys:
        name = identifier(key)
        count = 1
        while key not in exact and (name in exact or name in names or name == _CONTEXT):
            count += 1
            name = f"{identifier(key)}_{count}"
        names[name] = key
    return names
