"""Solves for the sizes that evaluating the calls in order leaves open."""
