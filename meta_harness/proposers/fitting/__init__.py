"""Proposers that fit small models: classifiers, their thresholds, and examples by similarity."""
