"""Measurements of a fitted model, and statistics of repeated runs."""
