"""The tables, laws and grammars that the benchmarks use."""
