"""The options and the two models of a search whose replies are kept in a folder."""

import argparse
from pathlib import Path

from gepa_tasks import Sizes

from bt_harness import Model


def search_parser(description: str | None, tokens: int, cases: Sizes) -> argparse.ArgumentParser:
    """The options of every such benchmark. `tokens` and `cases` are its defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="keeps replies and results; use a new one for new settings")
    parser.add_argument("--model", required=True, help="the agent's")
    parser.add_argument("--proposer-model", required=True)
    parser.add_argument("--proposer-url", help="its server, if that is not the usual one")
    parser.add_argument("--tokens", type=int, default=tokens, help="the ceiling of each search")
    parser.add_argument("--cases", nargs=3, type=int, default=cases, metavar=Sizes._fields)
    return parser


def recorded_models(given: argparse.Namespace) -> tuple[Model, Model]:
    """The agent's model and the proposer's. Both answer from the folder whatever was asked before."""
    kept = {"record": given.folder / "calls.sqlite", "timeout": 3600}
    return Model(given.model, **kept), Model(given.proposer_model, base_url=given.proposer_url, **kept)
