"""Losses that a `fn` defines: their evaluation, their calibration, and their scale in the search."""
