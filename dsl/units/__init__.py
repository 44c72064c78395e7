"""Units of measurement, and the dimensions that they give to expressions."""
