"""Network text to a graph of calls. The text is parsed and never executed."""
