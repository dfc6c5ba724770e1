"""Holding specs to a bar in continuous integration: `bth score` and the pytest plugin."""
