"""Runs the original, and captures its graph with `torch.export`."""
