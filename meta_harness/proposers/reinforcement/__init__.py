"""Learning a policy from the reward of each step or from demonstrations, and writing it as a small tree."""
