"""The steps after a search: model selection, pruning, constant snapping and rounding, and simplification."""
