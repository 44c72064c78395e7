"""Parent selection, and the ranking and archives of programs by several objectives."""
