"""Ensembles of programs: the weighted vote, its training and its predictions."""
