"""Random generation of derivation trees, and the random number generator of all kernels."""
