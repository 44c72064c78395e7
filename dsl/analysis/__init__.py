"""Static analyses of a checked problem: sizes, depths, reachability and missing values."""
