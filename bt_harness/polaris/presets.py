"""Ready-made tasks, each with its panel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.polaris.agents import Task, ensemble


@dataclass(frozen=True, slots=True)
class Preset:
    """A task with the thresholds that suit it.

    Attributes:
        task: The goal, the criteria and the agents.
        min_diversity: A diversity below this is groupthink.
        consensus: The share of the agents whose support counts as consensus.
        inputs: Turns the caller's question into inputs of the spec.
    """

    task: Task
    min_diversity: float = 0.3
    consensus: float = 0.7
    inputs: Callable[[str], dict[str, Any]] = lambda question: {"question": question}


def chess_position(fen: str) -> dict[str, Any]:
    """The actions are the legal moves, so an agent cannot choose another."""
    try:
        import chess
    except ImportError:
        raise ConfigurationError("the chess preset needs `pip install 'meta-bt-harness[chess]'`") from None
    try:
        board = chess.Board(fen.strip())
    except ValueError as error:
        raise InputError(f"the chess preset takes a position in FEN: {error}") from None
    if not board.is_valid():
        raise InputError(f"{fen!r} is not a legal chess position")
    if not (moves := [board.san(move) for move in board.legal_moves]):
        raise InputError(f"the game is over ({board.result()}), so there is no move to choose")
    side = chess.COLOR_NAMES[board.turn]
    question = f"Which move is best for {side}? FEN: {board.fen()}\nWhite's pieces are capitals:\n{board}"
    return {"question": question, "actions": moves}


PRESETS = {
    "general": Preset(
        Task(goal="Reach a sound judgment.", agents=ensemble(["Analyst", "Risk Taker", "Conservative"])),
        min_diversity=0.2,
        consensus=0.8,
    ),
    "decision": Preset(
        Task(
            goal="Choose the option that serves the decision maker best.",
            criteria=["benefits and costs are weighed", "risks are named", "it can be carried out"],
            agents=ensemble(
                ["Analyst", "Conservative", "Questioner", "Explorer (0.8)", "Risk Assessor (0.3)"]
            ),
        ),
        min_diversity=0.4,
        consensus=0.75,
    ),
    "debate": Preset(
        Task(
            goal="Find which position stands up best to argument.",
            criteria=["the logic is valid", "objections are met", "claims have evidence"],
            agents=ensemble(["Analyst", "Risk Taker (0.8)", "Questioner", "Explorer (0.9)"]),
        ),
        min_diversity=0.4,
        consensus=0.6,
    ),
    "chess": Preset(
        Task(
            goal="Find the strongest move. The score is how well the side to move stands.",
            criteria=["tactics are sound", "the king is safe", "the position improves"],
            agents=ensemble(["Analyst", "Risk Taker", "Conservative", "Questioner"]),
        ),
        inputs=chess_position,
    ),
}
"""The ready-made presets, by name: `general`, `decision`, `debate` and `chess`."""
