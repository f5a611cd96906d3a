"""What a user writes: factors over named unknowns, and their product."""
