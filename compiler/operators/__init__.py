"""The semantics of the built-in operators in each of the compiler's back ends."""
