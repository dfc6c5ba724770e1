"""Putting a fitted stage in front of an agent, with a certificate that it answers as the agent does."""
