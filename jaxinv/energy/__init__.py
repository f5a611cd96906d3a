"""The form in which solvers see every model, and what can be read off it."""
