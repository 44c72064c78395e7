"""Fitness evaluation: the losses, their kernels and the evaluators that call them."""
