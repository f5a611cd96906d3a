"""Bases, and preconditioners that are diagonal in them."""
