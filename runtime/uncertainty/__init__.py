"""The standard errors of a formula's constants, and the intervals of its predictions."""
