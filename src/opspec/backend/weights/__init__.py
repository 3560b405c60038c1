"""Saved models: writing them, and reading them back."""
