"""Property-based checks of a grammar: `gramgp check --closure`, and the strategies of `gramgp.testing`."""
