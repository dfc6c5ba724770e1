"""`Model`: what leaves and proposers talk to."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from bt_harness.errors import ConfigurationError, InputError, ModelError
from bt_harness.models.answers import Shape
from bt_harness.models.cache import CallFile, Recorded, Samples
from bt_harness.models.ceiling import Ceiling
from bt_harness.models.exchange import Adapter, Completion, Reasoning, Reply, Request
from bt_harness.models.fetching import Fetch, Fetcher
from bt_harness.models.identity import Identity, changes, identity_of
from bt_harness.models.limiter import RateLimit
from bt_harness.models.messages import Message, conversation, encodable, text_of, without_tools
from bt_harness.models.prices import Price
from bt_harness.models.providers import OTHER_NAMES, ApiName, locate, share_a_server
from bt_harness.models.replies import read_answer, read_tool_calls
from bt_harness.models.route import Route
from bt_harness.models.scope import current_scope
from bt_harness.runtime.loops import Task, refuse_to_block, shared_loop
from bt_harness.runtime.usage import Metered, Usage

T = TypeVar("T")
DEFAULT_MODEL = "deepseek-v4-flash"
"""The name of the model that `Model()` is, when it is given none."""

# A ceiling holds only while these are ours.
_OWN_FIELDS = re.compile(r"model|messages|input|stream|n|max_(completion_|output_)?tokens")


class Model(Fetcher, Metered):
    """A language model, usable from any thread and from trio or asyncio.

    Args:
        name: `provider/model`, or a name that tells its provider.
        api_key: The key, in place of the one in the provider's environment variable.
        base_url: The address of a server of your own, such as `http://localhost:11434/v1`.
        api: `chat`, `responses` or `messages`, where the server does not point to the right one itself.
        create_adapter: Makes the function that answers in place of a server, from a config.
        adapter_config: Goes into that config.
        alternatives: The only other models that `ask(model=...)` and specs may name.
        reasoning: How much the model thinks in calls that do not say. By default the server decides.
        max_tokens: The limit, thinking included, of calls that state none.
        extra_body: Fields to add to the JSON of each request.
        extra_headers: Headers to add to each request.
        native_tools: Whether `agent` may use the API's own tool calls. By default with servers, not adapters.
        context_window: The most tokens of a prompt and its reply, for a model that is not listed.
        price: What its tokens cost, in place of the listed price.
        rate_limit: The most requests at once, and the least time between them.
        timeout: Seconds for a request and all its retries.
        retries: Further tries after an outage.
        record: A file in which to save every reply.
        replay: Such a file, from which to answer offline.

    Attributes:
        name: The name that it was given.

    Raises:
        ConfigurationError: An option is invalid, or there is no key, server or adapter.
    """

    how_to_supply = "pass model=…"

    def __init__(
        self,
        name: str = DEFAULT_MODEL,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        api: ApiName | None = None,
        create_adapter: Callable[[dict[str, Any]], Adapter] | None = None,
        adapter_config: Mapping[str, Any] | None = None,
        alternatives: Iterable[str | Model] = (),
        reasoning: Reasoning | None = None,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        native_tools: bool | None = None,
        context_window: int | None = None,
        price: Price | None = None,
        rate_limit: RateLimit | None = None,
        timeout: float = 600,
        retries: int = 4,
        record: str | Path | None = None,
        replay: str | Path | None = None,
    ) -> None:
        if not isinstance(name, str) or isinstance(alternatives, str):
            raise ConfigurationError("a model's name is a string, and alternatives are a list of names")
        _check_type("timeout", timeout, Real, "a number of seconds")
        _check_type("retries", retries, Real, "a number")
        _check_type("price", price, Price | None, "Price(input, output)")
        _check_type("rate_limit", rate_limit, RateLimit | None, "RateLimit(concurrency, gap)")
        if not (timeout > 0 and retries >= 0):
            raise ConfigurationError("a model's timeout must be positive, and its retries not negative")
        if context_window is not None and not (isinstance(context_window, int) and context_window > 0):
            raise ConfigurationError(f"context_window is a number of tokens, not {context_window!r}")
        if replay and (record or not Path(replay).is_file()):
            raise ConfigurationError(f"{replay}: replay takes a file that record wrote in an earlier run")
        _check_choice("api", api, ApiName)
        _check_choice("reasoning", reasoning, Reasoning)
        body = _checked_body(extra_body or {})
        headers = _checked_headers(extra_headers or {})
        if (scope := current_scope.get()) and scope._recording and scope._recording.replays:
            # A judge that is made during a replay needs no key either.
            replay = replay or record or scope._recording.path
            record = None
        if replay:
            create_adapter = _never_called
        if native_tools is None:
            native_tools = bool(replay) or not create_adapter
        access = {key: value for key, value in [("api_key", api_key), ("base_url", base_url)] if value}

        def route(other: str) -> Route:
            same_place = share_a_server(name, other, base_url)
            config = dict(adapter_config or {})
            if create_adapter:
                endpoint = None
                config = access | config
            elif same_place:
                endpoint = locate(other, api_key, base_url, api)
            else:
                endpoint = locate(other)
            return Route(
                name=other,
                endpoint=endpoint,
                create_adapter=create_adapter,
                adapter_config=config,
                extra_headers=headers if same_place else {},
                extra_body=body if same_place else None,
                reasoning=reasoning,
                native_tools=native_tools,
                rate_limit=rate_limit if same_place else None,
                price=price if other == name else None,
                max_tokens=max_tokens,
                context_window=context_window if other == name else None,
                timeout=timeout,
                retries=retries,
            )

        self.name = name
        self._routes = {name: route(name)}
        for other in alternatives:
            _check_type("an alternative", other, str | Model, "a name or a Model")
            found = route(other) if isinstance(other, str) else other._routes[other.name]
            self._routes.setdefault(found.name, found)
        if recording := record or replay:
            self._recording = Recorded(Path(recording).absolute(), replays=bool(replay))
            self._samples = Samples(0)

    @classmethod
    def usable(cls, name: str = DEFAULT_MODEL, **options: Any) -> bool:
        """Ask whether a model could be made, without raising. Nothing is sent.

        Args:
            name: The model's name.
            **options: Any other arguments of `Model`.

        Returns:
            Whether the options are valid, and it has a key, a server's address or an adapter.
        """
        try:
            cls(name, **options)
        except ConfigurationError:
            return False
        return True

    @property
    def names(self) -> tuple[str, ...]:
        """Every model that may be asked for, this one first."""
        return tuple(self._routes)

    @property
    def context_window(self) -> int | None:
        """The most tokens of a prompt and its reply: as given, as the server said, as listed, or None."""
        return self._routes[self.name].window

    def price_of_reading(self, tokens: int) -> float | None:
        """The dollars that a prompt of so many `tokens` costs, or None if the price is not known."""
        return self._route(None).cost(Completion("", tokens, 0))

    @property
    def identity(self) -> Identity:
        """What decides the replies, as JSON data that is the same in every process and holds no key.

        For each of `names` it has the server or the adapter's code and config, and the settings.
        """
        return {name: identity_of(route) for name, route in self._routes.items()}

    def changes_since(self, identity: Identity) -> list[str]:
        """How this model differs from an earlier `identity`, in words. Empty if it is the same model."""
        return changes(identity, self.identity)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def metered(self, usage: Usage) -> Self:
        """A view that also adds what it spends to `usage`."""
        return self._view(
            _meters=(*self._meters, usage), _samples=self._samples and self._samples.in_run(usage)
        )

    def limited(self, ceiling: Ceiling) -> Self:
        """Put the model under a limit on spending.

        Args:
            ceiling: The limit, which any number of models may share.

        Returns:
            A view of this model that raises `BudgetError` rather than send a request that could pass the
                limit.

        Raises:
            ConfigurationError: The ceiling is in dollars, and the price of one of `names` is unknown.
        """
        for route in self._routes.values():
            route.check_price(ceiling)
        return self._view(_ceilings=(*self._ceilings, ceiling))

    def cached(self, seed: int | str = 0, path: str | Path | None = None) -> Self:
        """Pay for each request only once.

        At temperature 0 equal requests share one reply. Otherwise the n-th equal request of a run gets the
        n-th sample of `seed`. A run is whatever the view is metered for next, so add this view last.

        Args:
            seed: Names a series of samples. Another seed draws new ones.
            path: The SQLite file for the replies. By default they go where this model's went, or else to
                `calls.sqlite` in the cache directory; an adapter's stay in memory.

        Returns:
            A view of this model that uses the cache.
        """
        cache = CallFile(Path(path).absolute()) if path else self._cache
        return self._view(_samples=Samples(seed), _cache=cache)

    async def ask(
        self,
        prompt: str | Sequence[Message],
        *,
        system: str | None = None,
        schema: Any = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
        model: str | None = None,
        timeout: float | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> Reply:
        """Ask for one answer.

        Args:
            prompt: A text, or messages. A message's content may be a list of texts and images.
            system: The system message, which goes before the others.
            schema: A JSON schema, or a type that pydantic knows. A reply that does not fit it is sent back
                once for repair.
            temperature: The temperature of sampling, clamped to the provider's range. By default the
                server's.
            max_tokens: The limit of the reply, thinking included.
            reasoning: How much the model thinks.
            model: Which of `names` is asked. By default the first.
            timeout: Seconds that the server may take. Waits for the rate limit or a ceiling do not count.
            on_text: Gets the reply piece by piece, on a background thread, and must not block.

        Returns:
            The reply, its checked value, and its cost.

        Raises:
            ModelError: There was no usable reply. After `cut_off`, `context["text"]` has what there was.
            BudgetError: A ceiling has no room for the request.
            ConfigurationError: The model is not among `names`, or `reasoning` is no level.
            InputError: A message or another argument is invalid.
        """
        shape = schema
        if schema is not None and not isinstance(schema, Shape):
            shape = Shape(schema)
        rules, turns = conversation(prompt, system)
        turns = without_tools(turns)
        if shape:
            rules.append(shape.instruction("\n".join(rules + [text_of(turn) for turn in turns])))
        route = self._route(model)
        request = Request(
            route.name,
            _with_system(rules, turns),
            schema=shape.wire_schema if shape else None,
            temperature=temperature,
            max_tokens=max_tokens,
            on_text=on_text,
            reasoning=reasoning,
            timeout=timeout,
        )
        request = _completed(request, route)
        return await self._exchange(route, lambda fetch: read_answer(fetch, request, shape))

    async def ask_with_tools(
        self,
        messages: Sequence[Message],
        tools: list[dict[str, Any]],
        *,
        system: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
        model: str | None = None,
    ) -> Message | None:
        """Offer tools through the API's own tool calls. It raises what `ask` does.

        Args:
            messages: The conversation so far, with any earlier tool calls and their results.
            tools: Each has a `name`, a `description` and the JSON schema of its `parameters`.
            system: The system message, which goes before the others.
            temperature: The temperature of sampling.
            max_tokens: The limit of the reply, thinking included.
            reasoning: How much the model thinks.
            model: Which of `names` is asked. By default the first.

        Returns:
            The assistant's next message, with any `tool_calls`. None if the model does not take the tools.
        """
        route = self._route(model)
        if not route.native_tools:
            return None
        sent = _with_system(*conversation(messages, system))
        request = Request(
            route.name, sent, temperature=temperature, max_tokens=max_tokens, reasoning=reasoning, tools=tools
        )
        request = _completed(request, route)
        try:
            return await self._exchange(route, lambda fetch: read_tool_calls(fetch, request))
        except ModelError as error:
            if error.code != "no_tools":
                raise
        return None

    async def complete(self, request: Request) -> Completion:
        """Send `request`, and return the reply unchecked. So one model can be another's adapter."""
        route = self._routes[self.name]
        request = replace(
            request,
            reasoning=request.reasoning or route.reasoning,
            extra_body=request.extra_body or route.extra_body,
        )

        async def receive(fetch: Fetch) -> Completion:
            completion = (await fetch(request)).completion
            if not completion.is_whole:
                raise _Unusable(completion)
            return completion

        try:
            return await self._exchange(route, receive)
        except _Unusable as unusable:
            return unusable.completion

    def _route(self, name: str | None) -> Route:
        name = name or self.name
        route = self._routes.get(name) or self._routes.get(OTHER_NAMES.get(name, name))
        if route is None:
            raise ConfigurationError(
                f"the model {name!r} is not allowed here; use {' or '.join(map(repr, self.names))}, "
                f"or add it with Model(..., alternatives=[...]) or --allow-model {name}"
            )
        return route


def blocking(call: Coroutine[Any, Any, T]) -> T:
    """Wait for an async call from synchronous code, as in `blocking(model.ask("Hello"))`.

    Args:
        call: The coroutine. It runs on the background loop that all models share.

    Returns:
        What the coroutine returns. What it raises is raised here.

    Raises:
        ConfigurationError: It is called on that loop itself, where it would wait forever.
    """
    loop = shared_loop()
    try:
        refuse_to_block(loop)
    except ConfigurationError:
        call.close()
        raise
    return Task(loop, lambda: call).result()


class _Unusable(ModelError):
    """Carries out a completion that is empty or cut off. As an error, it has the cache drop that reply."""

    def __init__(self, completion: Completion) -> None:
        super().__init__("the reply is empty or cut off", code="bad_answer")
        self.completion = completion


def _with_system(rules: list[str], turns: list[Message]) -> list[Message]:
    """One system message, first: it is the stable part, which providers' prefix caches reward."""
    if not rules:
        return turns
    return [{"role": "system", "content": encodable("\n\n".join(rules))}, *turns]


def _completed(request: Request, route: Route) -> Request:
    """The request, checked, with the model's own settings where it has none."""
    _check_choice("reasoning", request.reasoning, Reasoning)
    max_tokens = route.max_tokens if request.max_tokens is None else request.max_tokens
    if max_tokens is not None and max_tokens < 1:
        raise InputError(f"max_tokens must be at least 1, not {max_tokens}")
    if request.timeout is not None and not request.timeout > 0:
        raise InputError(f"timeout must be positive, not {request.timeout}")
    return replace(
        request,
        temperature=request.temperature and max(0, min(request.temperature, 2)),
        max_tokens=max_tokens,
        reasoning=request.reasoning or route.reasoning,
        extra_body=route.extra_body,
    )


def _check_type(option: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{option} must be {wanted}, not {value!r:.60}")


def _check_choice(option: str, value: object, choices: Any) -> None:
    if value is not None and value not in get_args(choices):
        raise ConfigurationError(f"{option} is one of {', '.join(get_args(choices))}, not {value!r}")


def _checked_body(body: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        copied: dict[str, Any] = json.loads(json.dumps({**body}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"extra_body must be a JSON object: {error}") from None
    for name in copied:
        if _OWN_FIELDS.fullmatch(name):
            raise ConfigurationError(
                f"extra_body cannot set {name!r}, since the model sets that field itself"
            )
    return copied or None


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if isinstance(headers, Mapping) and all(
        isinstance(value, str) and re.fullmatch(r"[\w.-]+\n[ -~]*", f"{name}\n{value}", re.ASCII)
        for name, value in headers.items()
    ):
        return {name: value.strip() for name, value in headers.items()}
    raise ConfigurationError("extra_headers maps names to texts, all in ASCII and without line breaks")


def _never_called(config: dict[str, Any]) -> Adapter:
    """Stands in for the server during a replay, which sends nothing."""
    return lambda request: ""
