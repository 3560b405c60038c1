"""Runs specs as tests: their examples, and cases generated from them."""
