"""Finds and runs what specs say under `[stands_for]`."""
