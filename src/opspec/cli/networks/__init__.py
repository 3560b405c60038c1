"""The commands that take a network."""
