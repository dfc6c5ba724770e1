"""Learning whole subtrees from what is right on each case, where random edits would need many tries."""
