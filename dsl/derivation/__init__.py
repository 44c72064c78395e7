"""Derivation trees, and the parsers that find the derivation of an expression or a text."""
