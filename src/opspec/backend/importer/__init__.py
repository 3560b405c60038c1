"""Turns a PyTorch module into a network that computes the same."""
