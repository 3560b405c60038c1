"""Turns one call in a network's text into a node of its graph."""
