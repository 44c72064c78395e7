"""Benchmarks of the quality of the programs that a search finds."""
