"""The built-in leaves, and those that a user adds by choice."""

from bt_harness.leaves.agent import add_agent, guarded_actions
from bt_harness.leaves.asking import llm, vote
from bt_harness.leaves.fitted import classify, shortlist, similar_examples
from bt_harness.leaves.shell import add_shell
from bt_harness.leaves.text import mentions
from bt_harness.runtime import Registry

__all__ = ["add_agent", "add_builtins", "add_shell", "guarded_actions"]


def add_builtins(library: Registry) -> None:
    library.condition(mentions, pure=True)
    library.action(llm, loop="trio")
    library.action(vote, loop="trio")
    for leaf in (classify, shortlist, similar_examples):
        library.action(leaf, pure=True)
