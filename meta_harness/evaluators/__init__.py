"""Ready-made evaluators."""
