"""The Python side of the playground: one question in, one answer out, both as JSON."""
