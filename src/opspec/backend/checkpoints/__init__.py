"""Weights that were trained elsewhere: where they are, and how their keys map onto a model's."""
