"""The language server for `.gpg` files. It analyzes their text and never runs code that they reference."""
