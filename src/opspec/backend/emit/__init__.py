"""Turns the IR into PyTorch source. Nothing here imports torch."""
