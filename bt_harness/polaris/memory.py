"""What a session remembers between questions."""

from typing import ClassVar, Literal

from bt_harness.polaris.bias import Observation
from bt_harness.polaris.messages import Record

MAX_EXCHANGES, MAX_ITEMS = 50, 200
_RECALLED_CHARACTERS = 1200


class Exchange(Record):
    question: str
    answer: str


class Memory(Record):
    """What the POLARIS leaves remember between questions. Each session of a harness gets one.

    Attributes:
        format: The version of its saved form.
        exchanges: The last 50 questions, with their answers.
        scores: The scores that the Sentinel saw, by layer, for the last 200 items.
    """

    session_key: ClassVar[str] = "bt_harness.polaris"
    """A stored session keeps it under this name, so it is saved and rolled back with the rest."""
    side_effects: ClassVar[bool] = False
    """Only other POLARIS leaves read it, so a search may drop a leaf that writes to it."""

    format: Literal[1] = 1
    exchanges: list[Exchange] = []
    scores: dict[str, list[list[Observation]]] = {}

    def recall(self, questions: int) -> str:
        if not questions:
            return ""
        return "\n\n".join(
            f"Earlier question: {_opening(exchange.question)}\nAnswer given: {_opening(exchange.answer)}"
            for exchange in self.exchanges[-questions:]
        )

    def keep(self, question: str, answer: str) -> None:
        self.exchanges.append(Exchange(question=question, answer=answer))
        del self.exchanges[:-MAX_EXCHANGES]

    def observe(self, layer: str, items: list[list[Observation]]) -> list[list[Observation]]:
        """The layer's history, which ends with `items`."""
        self.scores[layer] = history = [*self.scores.get(layer, []), *items][-MAX_ITEMS:]
        return history


def _opening(text: str) -> str:
    return text if len(text) <= _RECALLED_CHARACTERS else text[:_RECALLED_CHARACTERS] + "…"
