"""The two functions that draw a plan, under the names that the manual gives them."""

from opspec.report.diagram import mermaid, svg

__all__ = ["mermaid", "svg"]
