"""Turns stored tensors into the values of a model's weights."""
