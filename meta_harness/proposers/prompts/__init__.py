"""Edits to prompts that need no model."""

from meta_harness.proposers.prompts.proposer import PromptEdits

__all__ = ["PromptEdits"]
