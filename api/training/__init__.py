"""Binding a problem to its data, and executing one run of it."""
