"""Semantic analysis: declarations, type inference, checks and warnings."""
