"""Explicit SIMD vectors for Numba kernels, implemented on LLVM vector instructions."""
