"""Datasets in memory: columns, splits, samples, their packed blocks, and checks of their size and range."""
