"""A DSPy module as a function, with one `Prompt` for the instructions of each predictor."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import starmap
from typing import Any

import dspy  # type: ignore[import-untyped]
from dspy.adapters.utils import get_annotation_name  # type: ignore[import-untyped]

from bt_harness.errors import ConfigurationError
from bt_harness.frameworks.dspy_calls import predictor_names
from bt_harness.interop.wrapping.functions import WrappedFunction
from bt_harness.runtime import Template
from bt_harness.spec import Spec

_KEPT_COPIES = 8
"""A search runs a few candidates at a time, each on many cases."""


class WrappedModule:
    def __init__(self, module: dspy.Module) -> None:
        self._module = module
        self._inputs = _inputs_of(module)
        self._prompts = _prompt_names(module, {each.name for each in self._inputs})
        self._wrapped = WrappedFunction(self._function(), "a DSPy module")
        self.harness = self._wrapped.harness

    def rebuilt(self, spec: Spec) -> dspy.Module:
        return _instructed(self._module, list(self._wrapped.tuned_values(spec).values()))

    def _function(self) -> Callable[..., Any]:
        module = self._module
        names = self._prompts
        copies = _Copies(self._module)

        def run(**arguments: Any) -> Any:
            program = copies.with_instructions(tuple(map(arguments.pop, names)))
            with dspy.context(**copies.settings()):
                return program(**arguments)

        async def run_async(**arguments: Any) -> Any:
            program = copies.with_instructions(tuple(map(arguments.pop, names)))
            with dspy.context(**copies.settings()):
                return await program.acall(**arguments)

        prompts = []
        lines = ["A DSPy program. Each prompt instructs one of its predictors:"]
        for name, predictor in zip(names, module.predictors(), strict=True):
            prompts.append(_keyword(name, Template).replace(default=predictor.signature.instructions))
            lines.append(f"{name}: {_described(predictor.signature)}")
        function: Any = run if hasattr(type(module), "forward") else run_async
        function.__name__ = type(module).__name__
        function.__doc__ = "\n".join(lines)
        function.__signature__ = inspect.Signature([*self._inputs, *prompts])
        return function  # type: ignore[no-any-return]


class _Copies:
    """A module's latest copies, by their instructions. Runs go side by side, so none is edited in place."""

    def __init__(self, module: dspy.Module, settings: dict[str, Any] | None = None) -> None:
        self._module = module
        self._settings = _settings() if settings is None else settings
        self.with_instructions = lru_cache(_KEPT_COPIES)(partial(_instructed, module))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copies, (self._module, self.settings())

    def settings(self) -> dict[str, Any]:
        """The current ones. A thread or a worker that lacks any gets those in force at `wrap`."""
        return self._settings | _settings()


def _described(signature: Any) -> str:
    """A predictor's fields. Its model is told their types and descriptions, so a proposer must know them."""
    sides = (signature.input_fields, signature.output_fields)
    return " -> ".join(", ".join(starmap(_described_field, fields.items())) for fields in sides)


def _described_field(name: str, field: Any) -> str:
    text = name
    if field.annotation is not str:
        text += f": {get_annotation_name(field.annotation)}"
    description = field.json_schema_extra.get("desc")
    # DSPy fills in ${name} where there is no description.
    if description and description != f"${{{name}}}":
        text += f" ({description})"
    return text


def _settings() -> dict[str, Any]:
    return {name: value for name in ("lm", "adapter", "rm") if (value := dspy.settings.get(name)) is not None}


def _instructed(module: dspy.Module, instructions: Sequence[str]) -> dspy.Module:
    program = _copied(module)
    for predictor, text in zip(program.predictors(), instructions, strict=True):
        predictor.signature = predictor.signature.with_instructions(text)
    return program


def _copied(module: dspy.Module) -> dspy.Module:
    """A deep copy, but of no model's connections, nor of its history, which holds up to 10,000 calls."""
    models = [each.lm for each in module.predictors() if each.lm is not None]
    try:
        return copy.deepcopy(module, {id(model): model.copy() for model in models})
    except Exception:
        return module.deepcopy()  # This shares whatever cannot be copied.


def _inputs_of(module: dspy.Module) -> list[inspect.Parameter]:
    """What `forward` needs. If it takes only **kwargs, as DSPy's own modules do, what the signature needs."""
    kind = type(module)
    forward = getattr(kind, "forward", None) or getattr(kind, "aforward", None)
    if forward is None:
        raise ConfigurationError(f"{kind.__name__} has no `forward` method")
    written = list(inspect.signature(forward).parameters.values())[1:]
    variadic = [each for each in written if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    needed = [each for each in written if each.default is each.empty and each not in variadic]
    if needed or not variadic:
        return [_keyword(each.name, _plain(each.annotation)) for each in needed]
    holders = [module, *module.predictors()]
    signature = next((each.signature for each in holders if hasattr(each, "signature")), None)
    if signature is None:
        raise ConfigurationError(f"name the inputs of {kind.__name__} as parameters of its `forward`")
    return [
        # A field with no type is `str` to DSPy, and yet takes a list of passages.
        _keyword(name, Any if field.json_schema_extra.get("IS_TYPE_UNDEFINED") else _plain(field.annotation))
        for name, field in dspy.ensure_signature(signature).input_fields.items()
        if field.is_required()
    ]


def _plain(annotation: Any) -> Any:
    """Basic types tell how to read a file of cases. DSPy takes other values as they come."""
    return annotation if annotation in (str, int, float, bool) else Any


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)


def _prompt_names(module: dspy.Module, taken: set[str]) -> list[str]:
    names: list[str] = []
    for predictor in predictor_names(module):
        stem = re.sub(r"\W+", "_", predictor).strip("_")
        name = "instructions" if stem in ("self", "predict") else f"{stem}_instructions"
        while name in taken or name in names:
            name += "_"
        names.append(name)
    return names
