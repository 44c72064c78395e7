"""Crossover and mutation, which keep every program a derivation of its grammar."""
