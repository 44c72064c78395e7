"""`bias = semantic` for Boolean programs and classification rules, with one row in each bit of a word."""
