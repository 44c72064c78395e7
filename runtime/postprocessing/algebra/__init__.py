"""The normal form of formulas, and its conversion from and to expressions."""
