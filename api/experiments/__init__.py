"""Repeated runs of one problem, over seeds and variants of its settings."""
