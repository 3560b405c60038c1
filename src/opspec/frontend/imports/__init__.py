"""Brings blocks, constants and whole networks in from other files."""
