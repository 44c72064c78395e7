"""Runs: their construction, their distribution over islands, and the finalization of their results."""
