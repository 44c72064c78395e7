"""Analyses of programs and grammars: derivatives, interval bounds and language size."""
