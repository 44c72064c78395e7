"""The files of a run's output directory: their formats, and how they are locked and replaced."""
