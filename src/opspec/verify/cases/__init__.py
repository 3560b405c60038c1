"""Generates calls of an op from its own argument types and relations."""
