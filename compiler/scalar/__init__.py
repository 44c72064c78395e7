"""The scalar back end, which evaluates a program on one row at a time and can call the user's Python."""
