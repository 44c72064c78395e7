"""Other tools, configured for a fair comparison."""
