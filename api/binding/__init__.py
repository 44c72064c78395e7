"""Binds a problem to its data: input columns, datasets, and the split into training and test rows."""
