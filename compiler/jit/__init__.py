"""Compilation of kernels with Numba's passes and LLVM, and the disk cache of their machine code."""
