"""Dollars from tokens, by the table that ships with genai-prices. Nothing is downloaded."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Protocol

from bt_harness.errors import ConfigurationError
from bt_harness.models.providers import Endpoint, split_name


class Tariff(Protocol):
    def __call__(
        self, input_tokens: int, output_tokens: int, cached: int, moment: datetime, stored: int = 0
    ) -> float:
        """Dollars at a moment. Of the input, `cached` came from the provider's cache and `stored` went in."""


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

    def __call__(
        self, input_tokens: int, output_tokens: int, cached: int, moment: datetime, stored: int = 0
    ) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def listed_tariff(name: str, endpoint: Endpoint | None) -> Tariff | None:
    """The price at the server if it is a listed one, or else at the provider that the name suggests."""
    if split_name(name)[0].name == "ollama":
        return Price(0, 0)
    listing = _listing(name, endpoint)
    if listing is None:
        return None
    from genai_prices import Usage

    def tariff(
        input_tokens: int, output_tokens: int, cached: int, moment: datetime, stored: int = 0
    ) -> float:
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=stored,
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
