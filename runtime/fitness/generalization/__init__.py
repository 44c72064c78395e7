"""Estimates of the error of a formula on rows that it was not fitted to."""
