"""Summaries of a posterior, element by element."""
