"""Patterns, relations and symbolic sizes."""
