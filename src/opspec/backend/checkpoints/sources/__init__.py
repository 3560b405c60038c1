"""Finds a checkpoint, and reads its tensors and its config."""
