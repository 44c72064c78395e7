"""One emitter for each language that a model can be exported to."""
