"""Reproductions of the experiments in the two papers that gramgp builds on."""
