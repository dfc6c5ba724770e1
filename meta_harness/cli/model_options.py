"""The options that say how a command reaches its models, and what it asks of them."""

import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from typing import Annotated, Any, get_args

from typer import Context, Option

from bt_harness import ConfigurationError, Model
from bt_harness.models import Price, RateLimit, Reasoning
from bt_harness.models.limiter import HOSTED
from bt_harness.models.providers import ApiName, share_a_server
from bt_harness.plugins import Plugins

_FOR_A_MODEL = re.compile(r"([\w./:@+-]+)=(.*)", re.DOTALL)


def _per_model(value: str, meaning: str) -> Any:
    return Option(metavar=f"[MODEL=]{value}", help=meaning)


def _price(text: str) -> Price:
    read, written = map(float, text.replace("$", "").split(","))
    if not math.isfinite(read + written):
        raise ValueError
    return Price(read, written)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def _one_of(choices: Any) -> tuple[Callable[[str], str], str]:
    names = get_args(choices)
    return lambda text: names[names.index(text.lower())], f"one of {', '.join(names)}"


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "reasoning": _one_of(Reasoning),
    "price": (_price, "dollars for a million tokens of input and of output, as in 0.25,2"),
    "context_window": (_positive, "a number of tokens"),
    "rate_limit": (lambda text: RateLimit(HOSTED.concurrency, 60 / _positive(text)), "requests a minute"),
    "api": _one_of(ApiName),
    "extra_body": (lambda text: {**json.loads(text)}, "a JSON object"),
}
"""For each option of `Model` that has a flag: how to read the flag's value, and what it must be."""


@dataclass(kw_only=True)
class ModelOptions:
    """A value is for the command's main model, unless `MODEL=` in front of it names another."""

    base_url: Annotated[
        str | None, Option(metavar="URL", help="A model server. Default: OPENAI_BASE_URL.")
    ] = None
    allow_model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another model that specs may name. Repeatable.")
    ] = None
    reasoning: Annotated[
        list[str] | None, _per_model("LEVEL", "How much it thinks: none, low, medium, high or max.")
    ] = None
    price: Annotated[list[str] | None, _per_model("IN,OUT", "Dollars for a million tokens.")] = None
    context_window: Annotated[list[str] | None, _per_model("TOKENS", "For a model that is not listed.")] = (
        None
    )
    rate_limit: Annotated[
        list[str] | None, _per_model("N", "Requests a minute. Default: what the server allows.")
    ] = None
    api: Annotated[list[str] | None, _per_model("API", "chat, responses or messages.")] = None
    extra_body: Annotated[list[str] | None, _per_model("JSON", "Fields to add to each request.")] = None
    header: Annotated[
        list[str] | None, Option(metavar="'NAME: VALUE'", help="A header for the model's server. Repeatable.")
    ] = None
    json_tools: Annotated[
        bool, Option("--json-tools", help="Send an agent's tool calls as JSON text, not natively.")
    ] = False
    context: Context = None  # type: ignore[assignment]
    """Typer's, which is dropped once the options are checked."""

    def __post_init__(self) -> None:
        given = self.context.params.values() if self.context else None
        self.context = None  # type: ignore[assignment]
        self._headers()
        for option in _READERS:
            for model in filter(None, self._values(option)):
                if given and not any(_names(value, model) for value in given):
                    raise ConfigurationError(
                        f"{_flag(option)} is for {model}, which this command does not use"
                    )

    def alone(self) -> "ModelOptions":
        """These options without the others of their group, to keep or to pickle."""
        return ModelOptions(**{field.name: getattr(self, field.name) for field in fields(ModelOptions)})

    def flags(self) -> list[str]:
        """The options as words for another command line."""
        words = []
        for field in fields(ModelOptions):
            value = getattr(self, field.name)
            if value is True:
                words.append(_flag(field.name))
            elif value:
                values = [value] if isinstance(value, str) else value
                words += [f"{_flag(field.name)}={each}" for each in values]
        return words

    def make_model(
        self, name: str, plugins: Plugins, others: Sequence[str] = (), *, main: bool = True, **options: Any
    ) -> Model:
        """The model of this name, with `others` and those of `--allow-model` as its alternatives.

        Args:
            main: Whether it takes the values that name no model.
            options: More for `Model`, such as `record`.
        """

        def make(each: str, is_main: bool, **more: Any) -> Model:
            for option in _READERS:
                values = self._values(option)
                if each in values:
                    more[option] = values[each]
                elif is_main and None in values:
                    more[option] = values[None]
            if share_a_server(name, each, self.base_url):
                more["base_url"] = self.base_url
                more["extra_headers"] = self._headers() if main or self.base_url else None
            if self.json_tools:
                more["native_tools"] = False
            return Model(each, create_adapter=plugins.provider_of(each), **more)

        with redirect_stdout(sys.stderr):
            names = [*others, *(self.allow_model or ())] if main else others
            alternatives = [make(other, False, replay=options.get("replay")) for other in names]
            return make(name, main, alternatives=alternatives, **options)

    def _values(self, option: str) -> dict[str | None, Any]:
        """An option's values, by the model that each is for. None stands for the main model."""
        read, wanted = _READERS[option]
        values: dict[str | None, Any] = {}
        for given in getattr(self, option) or ():
            named = _FOR_A_MODEL.fullmatch(given)
            model, text = named.groups() if named else (None, given)
            try:
                values[model] = read(text)
            except (ValueError, TypeError, ConfigurationError):
                raise ConfigurationError(f"{_flag(option)} takes {wanted}, not {text!r:.60}") from None
        return values

    def _headers(self) -> dict[str, str]:
        lines = [line.partition(":") for line in self.header or ()]
        if not all(colon for _, colon, _ in lines):
            raise ConfigurationError("--header takes 'NAME: VALUE'")
        return {name.strip(): value.strip() for name, _, value in lines}


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _names(value: object, model: str) -> bool:
    return model in value if isinstance(value, list | tuple) else model == value
