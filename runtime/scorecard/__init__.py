"""The learner of scorecards: it selects tests, gives them integer points, and calibrates their total."""
