"""Evaluation by a custom fitness: a Python function or a command that the user supplies."""
