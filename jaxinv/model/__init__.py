"""The energy that every model becomes, and what can be read off it."""
