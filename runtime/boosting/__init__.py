"""`pool = boosting`: additive models whose experts correct each other, and the learners of those experts."""
