"""Exports a model as one SQL expression, or its class probabilities as a select list."""
