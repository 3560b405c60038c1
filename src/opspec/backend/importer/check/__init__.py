"""Compares an imported model with its original."""
