"""Runs many small calls of a graph as one, without Python between them."""
