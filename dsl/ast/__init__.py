"""The abstract syntax: expressions, unresolved statements and the checked `Problem`."""
