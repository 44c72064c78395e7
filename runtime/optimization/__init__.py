"""Fitting the constants of a program whose structure is fixed."""
