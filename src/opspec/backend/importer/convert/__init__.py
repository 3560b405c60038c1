"""Turns a captured graph into calls of ops."""
