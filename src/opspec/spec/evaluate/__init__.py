"""Evaluates one op's relations, on numbers or on symbolic sizes."""
