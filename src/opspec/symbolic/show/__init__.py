"""Sizes and conditions as text: for people, or as Python source that computes them."""

from opspec.symbolic.show.printer import as_python, compiled, plain, predicate, show

__all__ = ["as_python", "compiled", "plain", "predicate", "show"]
