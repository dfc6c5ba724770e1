"""Learning a policy from the reward of each step, and writing it as a small tree."""
