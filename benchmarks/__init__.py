"""The measurements behind docs/performance.md and docs/search.md. Run them from the repository root."""
