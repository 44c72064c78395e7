"""Finished programs: calling them, evaluating them on columns, and their leaf probabilities."""
