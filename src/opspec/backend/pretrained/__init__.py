"""A ready model from a checkpoint's name. Only `loading.py` and `foreign.py` need torch."""
