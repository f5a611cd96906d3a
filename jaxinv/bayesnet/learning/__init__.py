"""Learning the tables of a network from cases."""
