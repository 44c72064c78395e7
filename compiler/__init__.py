"""Compiles a `Problem` to production tables, bytecode for a SIMD interpreter, and scalar closures."""
