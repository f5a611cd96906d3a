"""The calls that turn a posterior into an estimate."""
