"""Argument checks, the clock, and other small tools that know nothing of inference."""
