"""Dollars from tokens, by the table that ships with genai-prices. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from bt_harness.errors import ConfigurationError
from bt_harness.models.exchange import Completion
from bt_harness.models.providers import Endpoint, split_name

Tariff = Callable[[Completion, datetime], float]
"""The dollars that a completion, whose tokens are counted, costs at a moment."""


@dataclass(frozen=True, slots=True)
class Price:
    """What a model costs, for one whose price is not listed.

    Attributes:
        input: Dollars for a million tokens of input.
        output: Dollars for a million tokens of output.

    Raises:
        ConfigurationError: A price is negative.
    """

    input: float
    output: float

    def __post_init__(self) -> None:
        if not (self.input >= 0 and self.output >= 0):
            raise ConfigurationError(f"{self} must not be negative")

    def __call__(self, completion: Completion, moment: datetime) -> float:
        input_usd = (completion.input_tokens or 0) * self.input
        output_usd = (completion.output_tokens or 0) * self.output
        return (input_usd + output_usd) / 1e6


def listed_tariff(name: str, endpoint: Endpoint | None) -> Tariff | None:
    """The price at the server if it is a listed one, or else at the provider that the name suggests."""
    if split_name(name)[0].name == "ollama":
        return Price(0, 0)
    listing = _listing(name, endpoint)
    if listing is None:
        return None
    from genai_prices import Usage

    def tariff(completion: Completion, moment: datetime) -> float:
        usage = Usage(
            input_tokens=completion.input_tokens,
            output_tokens=completion.output_tokens,
            cache_read_tokens=completion.cached_input_tokens,
            cache_write_tokens=completion.cache_write_tokens,
        )
        price = listing.model.calc_price(usage, listing.provider, genai_request_timestamp=moment)
        return float(price.total_price)

    return tariff


def listed_window(name: str, endpoint: Endpoint | None) -> int | None:
    """The model's context window in tokens, where the table has it."""
    listing = _listing(name, endpoint)
    return listing.model.context_window if listing else None


def noon() -> datetime:
    """A moment at which to compare costs, since some providers charge by the time of day."""
    return datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)


def _listing(name: str, endpoint: Endpoint | None) -> Any:
    provider, model = split_name(name)
    if endpoint and not endpoint.is_local and (found := _find(endpoint.model, None, endpoint.address)):
        return found
    return _find(model, provider.priced_as, None) if provider.priced_as else None


@lru_cache(maxsize=256)
def _find(model: str, provider_id: str | None, address: str | None) -> Any:
    from genai_prices import Usage, data_snapshot

    try:
        usage = Usage(input_tokens=1, output_tokens=1)
        return data_snapshot.get_snapshot().calc(usage, model, provider_id, address, noon())
    except LookupError:
        return None
