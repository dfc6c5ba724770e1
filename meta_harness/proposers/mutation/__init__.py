"""Edits that need no model: random ones that are valid by construction, pruning, and tuning."""
