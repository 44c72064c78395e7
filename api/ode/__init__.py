"""`gramgp ode` and `fit_ode`: ordinary differential equations from a table of time series."""
