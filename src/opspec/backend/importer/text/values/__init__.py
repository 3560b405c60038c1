"""Writes the numbers of a program as constants, parameters and formulas."""
