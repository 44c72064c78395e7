"""Imports the BNF grammars of other grammatical evolution tools as text problems."""
