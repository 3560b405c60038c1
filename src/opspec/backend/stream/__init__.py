"""Runs a model step by step along a time axis."""
