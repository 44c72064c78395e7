"""Parses `.gpg` text into statements and expressions, and explains syntax errors."""
