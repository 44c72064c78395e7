"""The settings of a run, their presets, and the defaults for each kind of problem."""
