"""Continues sequences of tokens with a model that predicts the next one."""
