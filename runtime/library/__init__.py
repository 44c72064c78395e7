"""Learning a library of reusable pieces, and the weights of a grammar, from a corpus of programs."""
