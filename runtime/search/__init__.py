"""The search of one population: its shared context, its strategies, and the loop that steps them."""
