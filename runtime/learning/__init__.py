"""Learning a grammar's productions and weights from the programs that a search finds."""
