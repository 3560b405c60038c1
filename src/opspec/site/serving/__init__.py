"""Keeps a served site in step with the specs."""
