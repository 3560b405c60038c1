"""A built model, and its first weights."""
