"""Infers ranks, sizes and dtypes from the specs, and explains what it finds."""
