"""Dollars from tokens, by the table that ships with genai-prices. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from bt_harness.errors import ConfigurationError
from bt_harness.models.providers import Endpoint, split_name

Tariff = Callable[[int, int, int, datetime], float]
"""Dollars for input tokens, output tokens and the cached part of the input, at a moment."""


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens."""

    input: float
    output: float

    def __post_init__(self) -> None:
        if not (self.input >= 0 and self.output >= 0):
            raise ConfigurationError(f"{self} must not be negative")

    def __call__(self, input_tokens: int, output_tokens: int, cached: int, moment: datetime) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def listed_tariff(name: str, endpoint: Endpoint | None) -> Tariff | None:
    """The price at the server if it is a listed one, or else at the provider that the name suggests."""
    provider, model = split_name(name)
    if provider.name == "ollama":
        return Price(0, 0)
    if endpoint and not endpoint.is_local and (tariff := _find(endpoint.model, None, endpoint.address)):
        return tariff
    return _find(model, provider.priced_as, None) if provider.priced_as else None


def noon() -> datetime:
    """A moment at which to compare costs, since some providers charge by the time of day."""
    return datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)


def _find(model: str, provider_id: str | None, address: str | None) -> Tariff | None:
    from genai_prices import Usage, data_snapshot

    snapshot = data_snapshot.get_snapshot()

    def tariff(input_tokens: int, output_tokens: int, cached: int, moment: datetime) -> float:
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
        return float(snapshot.calc(usage, model, provider_id, address, moment).total_price)

    try:
        tariff(1, 1, 0, noon())
    except LookupError:
        return None
    return tariff
