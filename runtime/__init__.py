"""The search and its results: evaluation, selection, variation, learning, post-processing and voting."""
