"""Turns the IR into PyTorch source."""
