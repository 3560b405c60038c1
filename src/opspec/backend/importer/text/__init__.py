"""Writes an imported program as a network."""
