"""The `.gpg` language: parses and checks source text into a `Problem`, and prints it back."""
