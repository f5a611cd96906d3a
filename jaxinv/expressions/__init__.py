"""Named unknowns, and arithmetic on them that is carried out once they have values."""
