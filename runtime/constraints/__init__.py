"""Properties that every program of a search must have, and the kernels that verify them."""
