"""Ways to score a spec."""
