"""Writes the lines of a block: its calls, operators and variables."""
