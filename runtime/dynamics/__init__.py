"""Fits systems of ordinary differential equations to time series, given candidates for each equation."""
