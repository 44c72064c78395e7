"""Prints expressions and problems as `.gpg` text, and formats existing `.gpg` files."""
