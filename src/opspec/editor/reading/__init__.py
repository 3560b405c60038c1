"""Reads a text that may be unfinished: where the cursor is, and what its names mean."""
