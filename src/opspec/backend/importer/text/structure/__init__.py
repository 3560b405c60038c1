"""Finds the blocks, loops and variables that a program is written with."""
