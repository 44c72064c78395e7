"""The semantic search's parts: a bank of subtrees, and the edits that screening selects from it."""
