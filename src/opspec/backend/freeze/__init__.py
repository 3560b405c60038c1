"""Makes a fast copy of a model for inference."""
